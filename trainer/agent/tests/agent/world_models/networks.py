"""DreamerV3's networks at the size `tiny`, written from the paper's equations for one state at a time."""

import torch
from torch.distributions import Bernoulli, Categorical, Normal
from torch.nn import functional as F

RECURRENT, LATENTS, CLASSES, BLOCKS = 128, 12, 8, 8
# The action is two choices among 3 and 2, two real values and two bits.
LOGITS = [0, 1, 2, 3, 4, 7, 8]


def symlog(x):
    return torch.sign(x) * torch.log(1 + x.abs())


def bins():
    half = torch.exp(torch.linspace(0, 20, 128)) - 1
    return torch.cat([-half[1:].flip(0), half])


def two_hot(value):
    below = int((bins() <= value).sum()) - 1
    low, high = bins()[below : below + 2]
    target = torch.zeros(255)
    target[below], target[below + 1] = (high - value) / (high - low), (value - low) / (high - low)
    return target


def expected(logits):
    return logits.softmax(0) @ bins()


def invert(probabilities, uniform):
    """Returns the class in whose interval of the cumulative distribution a number lies."""
    return torch.searchsorted(probabilities.detach().cumsum(0), torch.tensor(uniform), right=True)


def action_features(action):
    choices = [F.one_hot(action[0].long(), 3), F.one_hot(action[1].long(), 2)]
    return torch.cat([*choices, action[2:4].clamp(-1, 1), action[4:]])


class Networks:
    def __init__(self, weights):
        self.weights = weights

    def linear(self, name, x):
        return F.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def block_linear(self, name, x):
        return x @ torch.block_diag(*self.weights[f"{name}.weight"]) + self.weights[f"{name}.bias"].flatten()

    def convolution(self, name, x):
        return F.conv2d(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"], padding="same")

    def activate(self, name, x):
        scale = self.weights[f"{name}.scale"].flatten()
        return F.silu(F.rms_norm(x.movedim(0, -1), scale.shape, scale, 1e-4)).movedim(-1, 0)

    def mlp(self, name, x, layers):
        for index in range(layers):
            x = self.activate(f"{name}.{index}", self.linear(f"{name}.{index}", x))
        return self.linear(f"{name}.output", x) if f"{name}.output.weight" in self.weights else x

    def encode(self, image, vector):
        x = image - 0.5
        for index in range(4):
            x = F.max_pool2d(self.convolution(f"encoder.0.{index}", x), 2, ceil_mode=True)
            x = self.activate(f"encoder.0.{index}", x)
        return torch.cat([x.flatten(), self.mlp("encoder.1", symlog(vector), 2)])

    def decode_image(self, features, shape):
        h, z = features[:RECURRENT], features[RECURRENT:]
        x = self.block_linear("decoder.0.recurrent", h) + self.mlp("decoder.0.latents", z, 1)
        x = self.activate("decoder.0", x.view(-1, *(-(-side // 16) for side in shape[1:])))
        for name in ["decoder.0.0", "decoder.0.1", "decoder.0.2", "decoder.0.output"]:
            x = self.convolution(name, x.repeat_interleave(2, 1).repeat_interleave(2, 2))
            x = x.sigmoid() if name.endswith("output") else self.activate(name, x)
        return x[:, : shape[1], : shape[2]]

    def advance(self, h, z, action):
        parts = [self.mlp(f"dynamics.{name}", x, 1) for name, x in [("h", h), ("z", z), ("action", action)]]
        x = self.linear("dynamics.embeddings", torch.cat(parts)) + self.block_linear("dynamics.blocks", h)
        gates = self.block_linear("dynamics.gates", self.activate("dynamics", x)).view(BLOCKS, 3, -1)
        reset, candidate, update = (gates[:, index].flatten() for index in range(3))
        return torch.lerp(h, torch.tanh(reset.sigmoid() * candidate), torch.sigmoid(update - 1))

    def categoricals(self, name, x, layers):
        return 0.99 * self.mlp(name, x, layers).view(-1, CLASSES).softmax(1) + 0.01 / CLASSES

    def sample(self, probabilities, stream):
        chosen = F.one_hot(torch.stack([invert(row, stream.uniform()) for row in probabilities]), CLASSES)
        return (chosen + (probabilities - probabilities.detach())).flatten()

    def forbidden(self, state):
        return self.mlp("action_mask", state[: RECURRENT + LATENTS * CLASSES], 1)[LOGITS] > 0

    def policy(self, name, state):
        outputs = self.mlp(name, state, 2)
        logits = outputs[LOGITS].masked_fill(self.forbidden(state), -1e9)
        # Large equal logits would lose their digits when they are normalized.
        choices = [Categorical(logits=part - part.max().detach()) for part in (logits[:3], logits[3:5])]
        real = Normal(outputs[5:7].tanh(), 0.1 + 0.9 * torch.sigmoid(outputs[9:] + 2))
        return [*choices, real, Bernoulli(logits=logits[5:])]


def draw(policy, stream):
    first, second, real, bits = policy
    parts = [invert(choice.probs, stream.uniform())[None] for choice in (first, second)]
    parts.append(real.loc + real.scale * torch.tensor([stream.normal(), stream.normal()]))
    parts.append(torch.tensor([stream.uniform(), stream.uniform()]) < bits.probs)
    return [part.double() for part in parts]
