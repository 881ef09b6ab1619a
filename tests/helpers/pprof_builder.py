"""Construction of small pprof files."""

from proftools.arrays.interner import Interner
from proftools.formats.pprof import build_message_class


def build_pprof(samples, sample_type=("cpu", "nanoseconds"), drop_frames="", keep_frames=""):
    """Serialize `samples`, each a folded stack, a weight and a dictionary of labels."""
    message, strings, functions = build_message_class()(), Interner({"": 0}), Interner()
    message.sample_type.add(type=strings[sample_type[0]], unit=strings[sample_type[1]])
    for stack, weight, labels in samples:
        location_ids = [functions[name] + 1 for name in reversed(stack.split(";"))]
        sample = message.sample.add(location_id=location_ids, value=[weight])
        for key, value in labels.items():
            if isinstance(value, str):
                sample.label.add(key=strings[key], str=strings[value])
            else:
                sample.label.add(key=strings[key], num=value)
    for function_id, name in enumerate(functions, 1):
        message.function.add(id=function_id, name=strings[name])
        message.location.add(id=function_id, line=[{"function_id": function_id}])
    message.drop_frames, message.keep_frames = strings[drop_frames], strings[keep_frames]
    message.string_table.extend(text.encode() for text in strings)
    return message.SerializeToString()
