"""Agents that assert that their inputs are right. A failed assertion fails the job."""

import copy

import rljob
import torch
from tasks import Clock
from torch import nn


def same(found, expected, mask=...):
    assert found.dtype == expected.dtype and found.shape == expected.shape, (found, expected)
    assert found.is_contiguous() and torch.equal(found[mask], expected[mask]), (found, expected)


def time_of(observation):
    time = observation["time"] - 10
    same(observation["parts"][0], (200 + time)[..., None].expand(*time.shape, 3).byte())
    same(observation["parts"][1], time[..., None, None].expand(*time.shape, 2, 2))
    assert observation["length"].dtype == torch.float32 and observation["length"].shape == time.shape
    return time


def action_at(time):
    """The force at time 0 lies below the bounds."""
    return {"choice": time % 3 - 1, "force": 1000.25 * time[..., None].float()}


def extras_at(time):
    return {"wide": time + 2**40, "nested": (time > 1, time[..., None].expand(*time.shape, 3).bfloat16())}


def check_context(step, time, mask=...):
    """The job scales rewards by a half."""
    same(step.is_first, time == 0, mask)
    same(step.previous_reward, time / 2, mask)
    before = action_at(time - 1)
    same(step.previous_action["choice"], torch.where(time == 0, -1, before["choice"]), mask)
    same(step.previous_action["force"], before["force"] * (time > 0)[..., None], mask)


class Data(rljob.Agent):
    """Checks every field of steps and batches of `Clock`."""

    def __init__(self, observation_space, action_space, length, recurrent):
        super().__init__()
        assert observation_space == Clock.observation_space and action_space == Clock.action_space, observation_space
        self.length, self.recurrent = length, recurrent
        self.totals = nn.Buffer(torch.zeros(3))

    def state_at(self, time):
        return {"count": time + 2**33, "pair": (time[:, None].half() + 7,)} if self.recurrent else None

    def initial_state(self, size):
        return self.state_at(torch.zeros(size, dtype=torch.int64))

    def check_state(self, state, time, mask=...):
        assert (state is not None) == self.recurrent
        if self.recurrent:
            same(state["count"], self.state_at(time)["count"], mask)
            same(state["pair"][0], self.state_at(time)["pair"][0], mask)

    def act(self, step, state, greedy):
        time = time_of(step.observation) if step.observation["parts"][0].any() else step.observation["time"] - 10
        check_context(step, time)
        self.check_state(state, time)
        assert not self.training and not torch.is_grad_enabled() and step.env_id.unique().numel() == len(time)
        return action_at(time), self.state_at(time + 1), extras_at(time)

    def update(self, batch, ranks):
        mask, time = batch.mask, batch.observation["time"] - 10
        assert self.training and len(mask) == self.length
        present = {key: value[mask] for key, value in batch.next_observation.items() if key != "parts"}
        assert torch.equal(
            time_of(present | {"parts": [it[mask] for it in batch.next_observation["parts"]]}), time[mask] + 1
        )
        check_context(batch, time, mask)
        self.check_state(batch.state, time[0], mask[0])
        same(batch.reward, (time + 1) / 2, mask)
        same(batch.terminated, (time == 4) & mask)
        same(batch.truncated, (time == 2) & (batch.observation["length"] == 3) & mask)
        action, extras = action_at(time), extras_at(time)
        same(batch.action["choice"], action["choice"], mask)
        same(batch.action["force"], action["force"], mask)
        same(
            batch.next_observation["echo"],
            torch.cat([action["choice"][..., None], action["force"].clamp(min=10)], -1),
            mask,
        )
        for found, expected in zip(
            [batch.extras["wide"], *batch.extras["nested"]], [extras["wide"], *extras["nested"]], strict=True
        ):
            same(found, expected, mask)
        # Only the steps at time 1 have an error, so prioritized replay comes to draw little else.
        batch.set_priorities((time == 1) * 10.0)
        self.totals += ranks.sum(torch.stack([mask.sum(), batch.terminated.sum(), batch.truncated.sum()]))
        metrics = dict(zip(["steps", "terminated", "truncated"], self.totals, strict=True))
        return metrics | {"at_time_1": (time[mask] == 1).float().mean()}


class Collectives(rljob.Agent):
    """Checks each call on `ranks` against the same computation on the whole batch, with several optimizers."""

    def __init__(self, observation_space, action_space, steps):
        super().__init__()
        self.steps, self.norm = steps, nn.BatchNorm1d(4)
        self.nets = [nn.Linear(4, 1).double() for _ in range(3)]
        self.rare, self.table = nn.Parameter(torch.ones(())), nn.Embedding(2, 1, sparse=True)
        self.optimizers = self.make_optimizers(self.nets, self.rare, self.table)

    @staticmethod
    def make_optimizers(nets, rare, table):
        return {
            "joint": [
                torch.optim.AdamW([*nets[0].parameters(), rare], 0.1),
                torch.optim.SGD(nets[1].parameters(), 0.1),
            ],
            "closure": torch.optim.LBFGS(nets[2].parameters(), max_iter=3),
            "sparse": torch.optim.SparseAdam(table.parameters(), 0.1),
        }

    def act(self, step, state, greedy):
        return torch.randint(2, step.is_first.shape), None, {}

    def update(self, batch, ranks):
        inputs, actions = batch.observation.flatten(0, 1), batch.action.flatten()
        whole, all_actions = ranks.gather(inputs), ranks.gather(actions)
        assert len(whole) == self.steps == ranks.sum(len(inputs))
        assert ranks.gather(batch.observation, dim=1).shape == (8, self.steps // 8, 4)
        torch.testing.assert_close(ranks.mean(inputs.mean(0)), whole.mean(0))
        parts = [ranks.gather(inputs[rows]) for rows in ranks.minibatches(self.steps // 2)]
        assert all(len(part) == 2 for part in parts) and sorted(torch.cat(parts).tolist()) == sorted(whole.tolist())
        assert [ranks.sum(len(columns)) for columns in ranks.minibatches(self.steps // 8, unrolls=True)] == [1] * (
            self.steps // 8
        )
        assert ranks.gather(torch.rand(1, generator=ranks.generator)).unique().numel() == 1
        self.norm(inputs)

        nets, rare, table, optimizers = copy.deepcopy((self.nets, self.rare, self.table, self.optimizers))
        # A copy of LBFGS lacks its parameters.
        optimizers["closure"] = self.make_optimizers(nets, rare, table)["closure"]
        optimizers["closure"].load_state_dict(copy.deepcopy(self.optimizers["closure"].state_dict()))

        def joint(nets, inputs):
            return (nets[0](inputs.double()) * nets[1](inputs.double()) - 3).square().mean()

        def fitted(nets, inputs):
            return (nets[2](inputs.double())[:, 0] - inputs.square().sum(1)).square().mean()

        # `rare` gets no gradient, so AdamW must not decay it. In one update, one rank's loss is not finite.
        is_poisoned = batch.updates == 2
        loss = joint(self.nets, inputs) * (torch.nan if is_poisoned and ranks.rank == 0 else 1)
        norm = ranks.step(self.optimizers["joint"], loss, max_grad_norm=0.5)
        assert (norm is None) == is_poisoned
        ranks.step(self.optimizers["closure"], lambda: fitted(self.nets, inputs))
        ranks.step(self.optimizers["sparse"], self.table(actions).square().mean())

        for optimizer in [*optimizers["joint"], optimizers["sparse"]]:
            optimizer.zero_grad()
        if not is_poisoned:
            joint(nets, whole).backward()
            expected = nn.utils.clip_grad_norm_([*nets[0].parameters(), *nets[1].parameters()], 0.5)
            torch.testing.assert_close(norm, expected.item())
            for optimizer in optimizers["joint"]:
                optimizer.step()

        def closure():
            optimizers["closure"].zero_grad()
            loss = fitted(nets, whole)
            loss.backward()
            return loss.detach()

        optimizers["closure"].step(closure)
        table(all_actions).square().mean().backward()
        optimizers["sparse"].step()
        for own, reference in zip([*self.nets, self.table], [*nets, table], strict=True):
            torch.testing.assert_close(own.state_dict(), reference.state_dict(), rtol=1e-5, atol=1e-6)
        assert self.rare == rare == 1
        return {"error": inputs.mean() - whole.mean(), f"only_rank_{ranks.rank}": ranks.rank}


class Counted(rljob.Agent):
    """Checks that its optimizer, scheduler and plain attributes have all seen every update of the job."""

    def __init__(self, observation_space, action_space, rate=0.5):
        super().__init__()
        self.net, self.rate, self.count = nn.Linear(4, 2), rate, 0
        self.optimizer = torch.optim.Adam(self.net.parameters(), rate)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.999)

    def act(self, step, state, greedy):
        return self.net(step.observation).argmax(1), None, {"count": torch.full_like(step.env_id, self.count)}

    def update(self, batch, ranks):
        steps = self.optimizer.state[self.net.weight].get("step", 0)
        assert self.count == batch.updates == steps == self.scheduler.last_epoch
        assert (batch.extras["count"][batch.mask] == self.count).all()
        torch.testing.assert_close(self.optimizer.param_groups[0]["lr"], self.rate * 0.999**self.count)
        ranks.step(self.optimizer, self.net(batch.observation).square().mean())
        self.scheduler.step()
        self.count += 1
        return {"count": self.count}


class NeedsTwoRanks(Counted):
    """Runs out of memory in the middle of an update if one rank has the whole batch."""

    def update(self, batch, ranks):
        metrics = super().update(batch, ranks)
        if ranks.size == 1:
            self.count = -1
            raise torch.OutOfMemoryError("CUDA out of memory")
        return metrics


class Endings(rljob.Agent):
    """Checks that a terminal step of CartPole is followed by the state in which the pole has fallen."""

    def __init__(self, observation_space, action_space):
        super().__init__()
        assert abs(observation_space.high[0] - 4.8) < 1e-6
        self.seen = 0

    def act(self, step, state, greedy):
        return torch.ones_like(step.env_id), None, {}

    def update(self, batch, ranks):
        assert torch.equal(batch.next_observation[..., 2].abs() > 0.20944, batch.terminated)
        self.seen += int(batch.terminated.sum())
        return {"terminated": self.seen}


class Legal(rljob.Agent):
    """Plays legal moves of tic-tac-toe, and checks that padding holds observations that are safe to compute on."""

    def act(self, step, state, greedy):
        return torch.multinomial(step.observation["action_mask"].float(), 1)[:, 0], None, {}

    def update(self, batch, ranks):
        allowed = batch.observation["action_mask"]
        assert allowed.gather(2, batch.action[..., None]).all()
        before, after = (it["observation"].flatten(2).sum(2) for it in (batch.observation, batch.next_observation))
        assert (after > before)[batch.mask].all()
        return {"padding": (~batch.mask).sum(), "terminated": batch.terminated.sum()}
