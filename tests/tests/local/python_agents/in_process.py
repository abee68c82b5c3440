"""Checks the host's messages and its saved state in one process, since each job would import torch again."""

import collections
import copy
import dataclasses
import enum
import json
import sys
import types

import numpy as np
import rljob
import torch
from agents import Small
from rljob.host import errors, formats
from rljob.host.acting import Acting
from rljob.host.training import Training
from torch import nn
from torch.optim import lr_scheduler

BOX = {"box": {"dtype": "f32", "shape": [4], "low": ["-inf"], "high": ["inf"]}}


class OneRank:
    rank, size = 0, 1

    def permutation(self, index, count):
        return torch.arange(count)


def job(agent, action=None, **kwargs):
    if not isinstance(agent, str):
        sys.modules[__name__].Current, agent = agent, f"{__name__}:Current"
    spaces = {"observation": BOX, "action": action or {"discrete": 2}}
    return json.dumps(
        {"factory": agent, "kwargs": kwargs, "spaces": spaces, "seed": 1, "reward_clip": None, "reward_scale": 1}
    )


def update(training, number=0, needs_errors=False):
    generator = torch.Generator().manual_seed(number)
    tensors = {
        "observations": torch.randn(6, 4, generator=generator).view(torch.uint8),
        "next_rows": torch.arange(6),
        "actions": torch.zeros(2, 2, 3, 1),
        "flags": torch.ones(4, 2, 3, dtype=torch.bool),
        "numbers": torch.ones(3, 2, 3),
        "extras": torch.zeros(6, training.instance.extras.size, dtype=torch.uint8),
        "present": torch.ones(3, 2, dtype=torch.bool),
    }
    options = {"first_item": 0, "batch_items": 3, "counters": (0, number, None), "seeds": (number, number)}
    training.update(tensors, OneRank(), needs_errors=needs_errors, **options)
    return training.save()


def act(acting, rows=3):
    zeros = torch.zeros(rows)
    inputs = {
        "observation": torch.zeros(rows, 16, dtype=torch.uint8),
        "previous_action": zeros[:, None].repeat(1, sum(acting.instance.actions.widths)),
    }
    return acting.act(inputs | {"previous_reward": zeros, "is_first": zeros == 0, "env_id": zeros.long()}, None)


def with_methods(**methods):
    return type("Mine", (Small,), methods)


def returning(function):
    return with_methods(act=lambda self, step, state, greedy: function(self, step.env_id * 0))


def after(function):
    return with_methods(after=function)


def changing_level(agent, zeros):
    agent.level += 1
    return zeros, None, {}


def counting_calls(self, step, state, greedy):
    self.calls += 1
    return Small.act(self, step, state, greedy)


def starting_with(**attributes):
    def construct(self, *spaces):
        Small.__init__(self, *spaces)
        vars(self).update(copy.deepcopy(attributes))

    return construct


def changing(function, **attributes):
    return with_methods(__init__=starting_with(**attributes), after=lambda self, batch, ranks: function(self))


def hiding_a_module(self, *spaces):
    Small.__init__(self, *spaces)
    self.optimizer = torch.optim.SGD(nn.Linear(1, 1).parameters())


def ones(_, batch, ranks):
    return {"losses/all": batch.reward}


MISTAKES = [
    (lambda: job("absent:Agent"), "algorithm.python.factory: there is no module absent; put its file beside"),
    (lambda: job("agents:Smal"), "did you mean Small?"),
    (lambda: job(lambda *spaces: nn.ReLU()), "made a value of the type ReLU; subclass rljob.Agent"),
    (lambda: job(Small, rate=1), "algorithm.python.kwargs: cannot call", "'rate'"),
    (lambda: job(rljob.Agent), "Agent must define act(self, step, state, greedy)"),
    (lambda: job(returning(lambda _, zeros: zeros)), "in_process.py:", "; return (action, state, extras)"),
    (lambda: job(returning(lambda _, zeros: (zeros[:, None], None, {}))), "shape [7, 1] as action;", "shape [7]"),
    (lambda: job(returning(lambda _, zeros: (zeros.float(), None, {}))), "float32 tensor", "must be an int64 tensor"),
    (lambda: job(returning(lambda _, zeros: (zeros.numpy(), None, {}))), "the type ndarray as action"),
    (lambda: job(returning(lambda _, zeros: (zeros + 2, None, {}))), "returned 2 in action, which is not in the space"),
    (
        lambda: job(returning(lambda _, zeros: (zeros[:, None].repeat(1, 4) / 0, None, {})), BOX),
        "returned nan in action",
    ),
    (lambda: job(returning(lambda _, zeros: (zeros, zeros, {}))), "act returned state, which initial_state did not"),
    (lambda: job(returning(lambda _, zeros: (zeros, None, {"value": zeros.sum()}))), "shape [] as extras['value']"),
    (lambda: job(returning(lambda _, zeros: (zeros, None, {f"a{len(zeros)}": zeros}))), "None as extras['a7']"),
    (lambda: job(with_methods(initial_state=lambda _, size: torch.zeros(1, size, 8))), "[1, 7, 8] as state, for 7"),
    (lambda: job(returning(changing_level)), "act changes level, but only a copy"),
    (lambda: job(with_methods(__init__=hiding_a_module)), "optimizer trains a tensor that is in no attribute"),
    (lambda: job(with_methods(update=ones)), "shape [2, 3] as 'losses/all'; return one number"),
    (lambda: job(with_methods(update=lambda *_: 3.0)), "update returned a value of the type float; return a dict"),
    (lambda: job(after(lambda self, batch, ranks: ranks.step(self.optimizer, batch.reward))), "[2, 3] as its loss"),
    (lambda: job(after(lambda self, batch, ranks: ranks.step(self.optimizer, batch.reward.sum()))), "has no gradient"),
    (
        lambda: job(after(lambda self, batch, ranks: ranks.step(torch.optim.SGD(self.parameters()), 1))),
        "as an attribute",
    ),
    (lambda: job(after(lambda self, batch, ranks: setattr(self, "late", nn.ReLU()))), "late was made after __init__"),
    (lambda: job(after(lambda self, batch, ranks: batch.set_priorities(batch.reward[0]))), "each step: [2, 3]"),
    (lambda: job(after(lambda self, batch, ranks: list(ranks.minibatches(7)))), "a batch has 6 steps"),
    (lambda: job(after(lambda self, batch, ranks: list(ranks.minibatches(2)))), "not a list of it"),
    (lambda: job(with_methods(__init__=starting_with(calls=0), act=counting_calls)), "act changes calls"),
    (lambda: job(changing(lambda self: setattr(self, "rms", Statistics()), rms=None)), "rms was made after"),
    (lambda: job(changing(lambda self: self.all.append(Statistics()), all=[])), "all.0 was made after"),
    (lambda: job(changing(lambda self: self.all.append(1), all=[Statistics()])), "all.1 was made after"),
    (
        lambda: job(changing(lambda self: self.table.update({range(2): 1}), table={})),
        "table has a value of the type range",
    ),
    (lambda: job(Small), "replay.priorityExponent is above 0, so update must call batch.set_priorities"),
]


def mistakes():
    for make, *expected in MISTAKES:
        try:
            act(Acting(make(), "cpu", greedy=False))
            update(Training(make(), "cpu"), needs_errors="priorityExponent" in expected[0])
        except Exception as error:
            message = errors.explain(error)[1]
        else:
            message = "no error"
        assert all(part in message for part in expected), (expected, message)


class Statistics:
    def __init__(self):
        self.mean, self.count = np.zeros(4), 0


SCHEDULERS = [
    lambda it: lr_scheduler.LambdaLR(it, lambda epoch: 0.9**epoch),
    lambda it: lr_scheduler.MultiStepLR(it, [2, 4]),
    lambda it: lr_scheduler.CosineAnnealingWarmRestarts(it, 2),
    lambda it: lr_scheduler.OneCycleLR(it, 0.1, 10, cycle_momentum=False),
    lambda it: lr_scheduler.SequentialLR(it, [lr_scheduler.LinearLR(it), lr_scheduler.StepLR(it, 1)], [4]),
    lambda it: lr_scheduler.ReduceLROnPlateau(it, patience=0),
]
OPTIMIZERS = [
    "ASGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "RAdam",
    "RMSprop",
    "Rprop",
]


class Everything(Small):
    transient = ("own",)

    def __init__(self, observation_space, action_space, scale=1.0):
        super().__init__(observation_space, action_space)
        self.scale, self.own, self.later = scale, 0, None
        self.nets = {name: nn.Linear(4, 1) for name in OPTIMIZERS}
        self.optimizers = [getattr(torch.optim, name)(net.parameters(), 0.01) for name, net in self.nets.items()]
        self.schedulers = [make(optimizer) for make, optimizer in zip(SCHEDULERS, self.optimizers, strict=False)]
        self.log_alpha, self.half_precision = torch.zeros(1, requires_grad=True), nn.Linear(4, 1).bfloat16()
        self.optimizers.append(torch.optim.SGD([self.log_alpha, *self.half_precision.parameters()], 0.1, momentum=0.9))
        self.statistics, self.recent, self.best = Statistics(), collections.deque(maxlen=2), -float("inf")
        self.visits, self.dropout = collections.defaultdict(int), nn.Dropout(0.5)

    def update(self, batch, ranks):
        inputs = batch.observation
        for net, optimizer in zip(self.nets.values(), self.optimizers, strict=False):
            ranks.step(optimizer, self.dropout(net(inputs) - self.scale).square().mean())
        ranks.step(
            self.optimizers[-1], self.half_precision(inputs.bfloat16()).float().square().mean() + self.log_alpha.exp()
        )
        for scheduler in self.schedulers:
            scheduler.step(*[1.0] * isinstance(scheduler, lr_scheduler.ReduceLROnPlateau))
        self.statistics.mean = self.statistics.mean + inputs.mean((0, 1)).numpy()
        self.statistics.count += 1
        self.recent.append((batch.updates, inputs.sum()))
        self.later = inputs[0] if self.later is None else self.later + inputs[0]
        self.made_later = getattr(self, "made_later", np.float32(0)) + 1
        self.visits[batch.updates % 2, "a"] += 1
        self.best, self.dropout.p, self.own = max(self.best, inputs.max().item()), self.dropout.p * 0.9, 1


class Normalizer:
    def __init__(self):
        self.mean = torch.zeros(4)

    def state_dict(self):
        return {"mean": self.mean}

    def load_state_dict(self, state):
        self.mean = state["mean"]


@dataclasses.dataclass(slots=True)
class Slotted:
    total: torch.Tensor
    count: int = 0


class Phase(enum.Enum):
    WARM_UP, TRAIN = 1, 2


class Options(dict):
    epsilon = property(lambda self: self["epsilon"])
    added = property(lambda self: self["added"])


class Objects(Small):
    """Keeps what training changes in objects and containers of many kinds."""

    def __init__(self, observation_space, action_space):
        super().__init__(observation_space, action_space)
        self.normalizer, self.slotted, self.phase = Normalizer(), Slotted(torch.zeros(())), Phase.WARM_UP
        self.namespace, self.settings = types.SimpleNamespace(epsilon=1.0), Options(epsilon=1.0)
        self.counts, self.seen = collections.Counter(), set()
        self.windows = collections.defaultdict(lambda: collections.deque(maxlen=2))
        self.nested = collections.defaultdict(lambda: collections.defaultdict(lambda: 7))
        self.norm, self.dropout, self.scale = nn.BatchNorm1d(4), nn.Dropout(), self.net.bias.exp()
        self.net.bias.requires_grad_(False)

    def after(self, batch, ranks):
        row = batch.observation[0, 0]
        self.normalizer.mean = self.normalizer.mean + row
        self.slotted.total, self.slotted.count = self.slotted.total + row.sum(), self.slotted.count + 1
        self.namespace.epsilon, self.settings["epsilon"] = self.namespace.epsilon / 2, self.settings.epsilon / 2
        self.counts.update([row.numpy().tobytes(), tuple(row.numpy().round().astype(int))])
        self.seen.add(tuple(row.numpy().round()))
        self.windows["all"].append(batch.updates)
        self.nested["all"][batch.updates] += 1
        self.norm(self.dropout(batch.observation[0]) / (batch.updates != 3))
        if batch.updates == 1:
            self.phase, self.settings["added"] = Phase.TRAIN, 3
            self.net.bias.requires_grad_(True)
            self.dropout.eval()

    def summary(self):
        tensors = [self.normalizer.mean, self.slotted.total, self.norm.running_mean, self.net.bias]
        numbers = [self.slotted.count, self.namespace.epsilon, self.settings.epsilon, self.settings.added]
        containers = [self.counts, self.seen, self.windows, self.nested]
        return [tensor.tolist() for tensor in tensors], numbers, containers, self.phase


def objects():
    whole, resumed = Training(job(Objects), "cpu"), Training(job(Objects), "cpu")
    saved = [update(whole, number) for number in range(6)]
    resumed.load_weights(saved[2][0])
    resumed.load_optimizers(saved[2][1])
    for number in range(3, 6):
        update(resumed, number)
    acting = Acting(job(Objects), "cpu", greedy=True)
    acting.load(*whole.publish())
    trained = whole.instance.agent
    assert resumed.instance.agent.summary() == trained.summary() == acting.instance.agent.summary()
    assert trained.norm.running_mean.isfinite().all() and Phase.WARM_UP.value == 1 and trained.scale.is_leaf
    assert "normalizer.mean" in whole.compared()


def assert_equal(first, second):
    assert first.keys() == second.keys(), first.keys() ^ second.keys()
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


def resuming():
    whole, resumed = Training(job(Everything), "cpu"), Training(job(Everything), "cpu")
    saved = [update(whole, number) for number in range(6)]
    resumed.load_weights(saved[2][0])
    resumed.load_optimizers(saved[2][1])
    for part, expected in zip([update(resumed, number) for number in range(3, 6)][-1], saved[-1], strict=True):
        assert_equal(part, expected)

    acting = Acting(job(Everything, scale=2.0), "cpu", greedy=True)
    acting.load(*whole.publish())
    agent, trained = acting.instance.agent, whole.instance.agent
    assert (agent.scale, agent.own, agent.statistics.count, agent.made_later) == (2.0, 0, 6, 6)
    assert (agent.best, agent.visits, agent.recent, agent.recent.maxlen) == (
        trained.best,
        trained.visits,
        trained.recent,
        2,
    )
    assert torch.equal(agent.later, trained.later) and torch.equal(agent.log_alpha, trained.log_alpha)
    assert agent.dropout.p == trained.dropout.p and np.array_equal(agent.statistics.mean, trained.statistics.mean)

    for agent, arrays, expected in [
        (Small, saved[0][0], "no place for its tensor"),
        (Everything, update(Training(job(Small), "cpu"))[0], "has no tensor"),
    ]:
        try:
            Training(job(agent), "cpu").load_weights(arrays)
        except errors.MismatchError as error:
            assert expected in str(error), error
        else:
            raise AssertionError(f"{agent} took another agent's weights")
    json.loads(saved[0][1][formats.DOCUMENT].numpy().tobytes(), parse_constant=sys.exit)


{"mistakes": mistakes, "resuming": resuming, "objects": objects}[sys.argv[1]]()
