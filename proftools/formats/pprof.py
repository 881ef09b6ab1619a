"""The messages of pprof's profile.proto, built at run time so that no code is generated."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# {message: {field: (number, type)}}. `*` marks a repeated field. Unused fields are omitted.
_MESSAGES = frozendict(
    {
        "ValueType": {"type": (1, "int64"), "unit": (2, "int64")},
        "Label": {
            "key": (1, "int64"),
            "str": (2, "int64"),
            "num": (3, "int64"),
            "num_unit": (4, "int64"),
        },
        "Sample": {"location_id": (1, "*uint64"), "value": (2, "*int64"), "label": (3, "*Label")},
        "Mapping": {
            "id": (1, "uint64"),
            "memory_start": (2, "uint64"),
            "memory_limit": (3, "uint64"),
            "file_offset": (4, "uint64"),
            "filename": (5, "int64"),
            "build_id": (6, "int64"),
            "has_functions": (7, "bool"),
        },
        "Line": {"function_id": (1, "uint64"), "line": (2, "int64")},
        "Location": {
            "id": (1, "uint64"),
            "mapping_id": (2, "uint64"),
            "address": (3, "uint64"),
            "line": (4, "*Line"),
        },
        "Function": {
            "id": (1, "uint64"),
            "name": (2, "int64"),
            "system_name": (3, "int64"),
            "filename": (4, "int64"),
        },
        # `Rows` and `Extras` are our extension. See `pprof_extension`.
        "Rows": {
            "sample": (1, "bytes"),
            "thread": (2, "bytes"),
            "weight": (3, "bytes"),
            "time": (4, "bytes"),
            "count": (5, "bytes"),
            "fractional": (6, "bool"),
            "timed": (7, "bool"),
            "counted": (8, "bool"),
        },
        "Extras": {"json": (1, "bytes"), "rows": (2, "*Rows")},
        # A Profile whose entries are left serialized.
        "UnparsedProfile": {
            "sample": (2, "*bytes"),
            "mapping": (3, "*bytes"),
            "location": (4, "*bytes"),
            "function": (5, "*bytes"),
            "extras": (7072, "*bytes"),
        },
        # The parser merges the occurrences of a singular field, so `sample` collects all labels.
        "SampleLabels": {"label": (3, "*bytes")},
        "LabelsAndStrings": {"sample": (2, "SampleLabels"), "string_table": (6, "*bytes")},
        "Profile": {
            "sample_type": (1, "*ValueType"),
            "sample": (2, "*Sample"),
            "mapping": (3, "*Mapping"),
            "location": (4, "*Location"),
            "function": (5, "*Function"),
            # Declared as bytes, because protobuf rejects a file with any string that is not UTF-8.
            "string_table": (6, "*bytes"),
            "drop_frames": (7, "int64"),
            "keep_frames": (8, "int64"),
            "period_type": (11, "ValueType"),
            "comment": (13, "*int64"),
            "default_sample_type": (14, "int64"),
            # pprof drops unknown fields when it rewrites a file, so our extension is never stale.
            "extras": (7072, "Extras"),
        },
    }
)


@cache
def build_message_class(class_name: str = "Profile") -> Any:
    """Build the protobuf message class `class_name`, which is a key of `_MESSAGES`."""
    proto_file = descriptor_pb2.FileDescriptorProto(name="pprof", package="pprof", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = proto_file.message_type.add(name=message_name)
        for field_name, (field_number, declared_type) in fields.items():
            field = message.field.add(name=field_name, number=field_number)
            is_repeated = declared_type.startswith("*")
            field.label = field.LABEL_REPEATED if is_repeated else field.LABEL_OPTIONAL
            type_name = declared_type.removeprefix("*")
            if type_name in _MESSAGES:
                field.type = field.TYPE_MESSAGE
                field.type_name = f".pprof.{type_name}"
            else:
                field.type = getattr(field, f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(proto_file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"pprof.{class_name}"))
