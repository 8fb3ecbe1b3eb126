"""Cuts the fields that growable structs have gained at their ends: trim_growth.py OLD.abi NEW.abi

abidiff's own way to allow such growth also hides every other change to those structs.
"""

import sys
from xml.etree import ElementTree


def growable_structs(tree):
    for struct in tree.iter("class-decl"):
        members = struct.findall("data-member")
        if members and members[0][0].get("name") == "struct_size":
            yield struct, members


old, new = map(ElementTree.parse, sys.argv[1:])
sizes = {struct.get("name"): struct.get("size-in-bits") for struct, _ in growable_structs(old)}
for struct, members in growable_structs(new):
    size = sizes.get(struct.get("name"))
    if size is not None and int(struct.get("size-in-bits")) > int(size):
        struct.set("size-in-bits", size)
        for member in members:
            if int(member.get("layout-offset-in-bits")) >= int(size):
                struct.remove(member)
new.write(sys.argv[2])
