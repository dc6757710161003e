"""S2Malloc's model of the stale-write experiment: equations 4.1 to 4.13 of the thesis.

The thesis's own table 4.2 shows more hits than its equations give, so charts draw both.
"""

import math

SLOTS = 256  # r
NEIGHBOURS = 2  # d
CANARY = 8  # c
WRITE = 4  # l
RESERVE = 0.25

# Table 4.2, for 16 bytes and no spraying: the share of trials ended by each of these rounds.
TABLE_ROUNDS = [1, 5, 10, 50, 100, 500]
TABLE = {
    "same": {
        "hit": [0.012, 0.026, 0.044, 0.15, 0.24, 0.35],
        "stopped": [0.014, 0.041, 0.074, 0.28, 0.43, 0.64],
    },
    "fresh": {
        "hit": [0.012, 0.026, 0.04, 0.055, 0.055, 0.055],
        "stopped": [0.008, 0.12, 0.37, 0.95, 0.95, 0.95],
    },
}


def overlap(slot: int) -> float:
    """D: the chance that a write to a free slot touches its canary."""
    ways = slot * (WRITE + CANARY - 1) - (WRITE - 1) ** 2 - (CANARY - 1) ** 2 - CANARY * WRITE + 1
    return ways / ((slot - WRITE + 1) * (slot - CANARY + 1))


def detection(pointer: str, slot: int, round_: int) -> float:
    """The chance that this round's allocation finds a damaged canary."""
    checked = 2 * NEIGHBOURS + 1
    if pointer == "same":
        return checked / SLOTS * overlap(slot)
    intact = SLOTS * (1 - overlap(slot) / SLOTS) ** round_
    all_intact = math.prod(max(0.0, intact - i) / (SLOTS - i) for i in range(checked))
    return 1 - (intact - 2 * NEIGHBOURS) / (SLOTS - 2 * NEIGHBOURS) * all_intact


def curves(pointer: str, size: int, spray: int, rounds: int) -> dict[str, list[float]]:
    """The share of trials hit, and stopped, by the end of each round."""
    slot = 16 * math.ceil(size / (1 - RESERVE) / 16)
    success = min(1.0, spray / (SLOTS * (1 + (slot - size) // 16)))
    running, hit, stopped = 1.0, [0.0], [0.0]
    for round_ in range(1, rounds + 1):
        hit.append(hit[-1] + running * success)
        running *= 1 - success
        found = running * detection(pointer, slot, round_)
        stopped.append(stopped[-1] + found)
        running -= found
    return {"hit": hit[1:], "stopped": stopped[1:]}
