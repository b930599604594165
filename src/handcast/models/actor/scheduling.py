"""From the network's guess to the schedule that a forecast follows."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from handcast.models.actor.network import Guess
from handcast.models.inputs.progress import Schedule


def scheduled(
    guess: Guess,
    active: Bool[Tensor, "batch 2"],
    aimed: Bool[Tensor, "batch 1"],
    known: Schedule,
    chance: Float[Tensor, "batch 3"],
    ends: bool,
) -> Schedule:
    """What is `known` stands. An aimed action commits to one hand and one grip, and any other forecast hedges.

    `chance` varies the grip and the two times. Without `ends`, the network has never seen an action end.
    """
    logits = guess.leads.where(active, -1e4)
    first = logits[:, :1] > logits[:, 1:]
    leads = torch.cat([first, ~first], -1).float().where(aimed, logits.softmax(-1))
    leads = known.leads.where(known.has_hold > 0, leads)

    def leader(values: Float[Tensor, "batch 2"]) -> Float[Tensor, "batch 2"]:
        return (values * leads).sum(-1, keepdim=True).expand(-1, 2)

    grip, pace, length = (chance * aimed).split(1, -1)
    from_above = leader(guess.from_above) + 3 * grip
    from_above = (from_above > 0).float().where(aimed, from_above.sigmoid())
    hold = known.hold.where(known.has_hold > 0, leader(guess.hold) * (0.25 * pace).exp())
    end = known.end.where(known.has_end > 0, hold + leader(guess.verb) * (0.2 * length).exp())
    from_above, firm = known.from_above.where(known.has_hold > 0, from_above), aimed.expand(-1, 2).float()
    return Schedule(firm, firm * ends, leads, from_above, hold, end)
