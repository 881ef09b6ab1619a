"""A writer of small JFR chunks, for layouts and settings that the JDK does not produce."""

from collections import defaultdict

from proftools.arrays.interner import Interner
from proftools.readers.jfr.chunk import HEADER

STRING = "java.lang.String"
STACK = "*jdk.types.StackTrace"
THREAD = "*java.lang.Thread"
STATE = "*jdk.types.ThreadState"
SAMPLE = {"startTime": "long", "eventThread": THREAD, "stackTrace": STACK, "padding": STRING}
# A `*` marks a reference to a constant, and `[` an array.
TYPES = {
    "long": {},
    STRING: {},
    "java.lang.Thread": {"javaName": STRING},
    "java.lang.Class": {"name": STRING},
    "jdk.types.ThreadState": {"name": STRING},
    "jdk.types.Method": {"type": "*java.lang.Class", "name": STRING, "descriptor": STRING},
    "jdk.types.StackFrame": {"method": "*jdk.types.Method", "lineNumber": "long"},
    "jdk.types.StackTrace": {"frames": "[jdk.types.StackFrame"},
    "jdk.ActiveSetting": {"id": "long", "name": STRING, "value": STRING},
    "jdk.ThreadStart": {"thread": THREAD, "parentThread": THREAD},
    "jdk.ExecutionSample": {**SAMPLE, "state": STATE},
    "profiler.WallClockSample": {**SAMPLE, "state": STATE, "samples": "long"},
    "profiler.Malloc": {**SAMPLE, "size": "long"},
    "jdk.ObjectAllocationSample": {**SAMPLE, "weight": "long"},
    "jdk.ObjectAllocationInNewTLAB": {**SAMPLE, "tlabSize": "long"},
}
TYPE_IDS = {name: type_id for type_id, name in enumerate(TYPES, 2)}
# Keys need all 64 bits, and so the ninth byte of a varint.
FIRST_KEY = (1 << 64) - 1000


def encode_varint(value):
    data = bytearray()
    while value > 0x7F and len(data) < 8:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*data, value])


def encode_string(text):
    return b"\3" + encode_varint(len(text.encode())) + text.encode()


def encode_list(items):
    return encode_varint(len(items)) + b"".join(items)


def encode_event(type_id, payload):
    """Return an event whose size is padded to four bytes, as the JDK writes it."""
    size = len(payload) + 5
    return (
        bytes([size & 0x7F | 0x80, size >> 7 & 0x7F | 0x80, size >> 14 | 0x80, 0, type_id])
        + payload
    )


class ChunkBuilder:
    """One chunk. `rng` shuffles the fields of each type."""

    def __init__(self, start_nanoseconds=0, ticks_per_second=10**9, rng=None):
        self.clock = start_nanoseconds, 0, 0, ticks_per_second
        self.fields = {name: list(fields.items()) for name, fields in TYPES.items()}
        for fields in self.fields.values() if rng else ():
            rng.shuffle(fields)
        self.pools = defaultdict(Interner)
        self.events = []

    def encode_value(self, type_name, value):
        if type_name == STRING:
            return encode_string(value or "")
        if type_name == "long" or type_name[0] == "*":
            return encode_varint(value or 0)
        if type_name[0] == "[":
            return encode_list([self.encode_value(type_name[1:], item) for item in value])
        fields = self.fields[type_name]
        return b"".join(self.encode_value(kind, value.get(name)) for name, kind in fields)

    def add_constant(self, type_name, **fields):
        return FIRST_KEY + self.pools[type_name][self.encode_value(type_name, fields)]

    def add_event(self, type_name, stack=None, **fields):
        """Add an event, whose `stack` lists methods of the class App from the root."""
        if stack:
            owner = self.add_constant("java.lang.Class", name="App")
            methods = [
                self.add_constant("jdk.types.Method", type=owner, name=name, descriptor="()V")
                for name in reversed(stack.split(";"))
            ]
            frames = [{"method": method} for method in methods]
            fields["stackTrace"] = self.add_constant("jdk.types.StackTrace", frames=frames)
        if "state" in fields:
            fields["state"] = self.add_constant("jdk.types.ThreadState", name=fields["state"])
        self.events.append(encode_event(TYPE_IDS[type_name], self.encode_value(type_name, fields)))

    def add_setting(self, type_name, name, value):
        self.add_event("jdk.ActiveSetting", id=TYPE_IDS[type_name], name=name, value=value)

    def encode_metadata(self):
        strings = Interner()

        def encode_element(tag, children=(), **attributes):
            pairs = [
                encode_varint(strings[key]) + encode_varint(strings[str(value)])
                for key, value in attributes.items()
            ]
            return encode_varint(strings[tag]) + encode_list(pairs) + encode_list(children)

        def encode_field(name, kind):
            attributes = {"class": TYPE_IDS[kind.lstrip("*[")], "dimension": int(kind[0] == "[")}
            is_reference = str(kind[0] == "*").lower()
            return encode_element("field", name=name, constantPool=is_reference, **attributes)

        classes = [
            encode_element(
                "class", [encode_field(*field) for field in fields], name=name, id=TYPE_IDS[name]
            )
            for name, fields in self.fields.items()
        ]
        root = encode_element("root", [encode_element("metadata", classes)])
        return encode_event(0, bytes(3) + encode_list(list(map(encode_string, strings))) + root)

    def build(self, state=0):
        pools = [
            encode_varint(TYPE_IDS[name])
            + encode_list([encode_varint(FIRST_KEY + index) + data for data, index in pool.items()])
            for name, pool in self.pools.items()
        ]
        events = b"".join(self.events)
        checkpoint = encode_event(1, bytes(4) + encode_list(pools))
        body = events + checkpoint + self.encode_metadata()
        checkpoint_offset = HEADER.size + len(events)
        offsets = HEADER.size + len(body), checkpoint_offset, checkpoint_offset + len(checkpoint)
        return HEADER.pack(b"FLR\0", 2, 1, *offsets, *self.clock, state) + body
