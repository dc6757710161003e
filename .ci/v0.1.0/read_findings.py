"""Reads each field that `s2alloc check --json` writes for one overflow of 24 bytes, from stdin."""

import json
import sys

document = json.load(sys.stdin)
assert (document["version"], document["status"], document["signal"]) == (1, 0, None), document
(fault,) = document["faults"]
assert (fault["kind"], fault["count"], fault["size"]) == ("overflow", 1, 24), fault
assert fault["message"] and int(fault["address"], 16) and len(fault["processes"]) == 1, fault
assert fault["allocated"] and fault["noticed"] and isinstance(fault["freed"], list), fault
for frame in fault["allocated"] + fault["noticed"]:
    assert frame.keys() >= {"function", "file", "line", "module", "offset"}, frame
