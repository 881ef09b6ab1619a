"""Function names from V8's perf maps, which include the tier that compiled the code."""

import re

from proftools.model.frames import Frame

# JS:~parse /srv/app.js:12:20    interpreter (Ignition)
# JS:^parse /srv/app.js:12:20    baseline (Sparkplug)
# JS:+'parse /srv/app.js:12:20   Maglev; the apostrophe marks context specialization
# JS:o*parse /srv/app.js:12:20   TurboFan; the "o" marks on-stack replacement
_JAVASCRIPT_TIER = re.compile(
    r"(JS|Eval|Script|LazyCompile|Function|InterpretedFunction):(?:[~^]|o?[*+]'?)"
)
# JS:parse-12-liftoff
_WEBASSEMBLY_TIER = re.compile(r"(JS:.*-\d+)-(?:liftoff|turbofan)")
# Before Node.js 20, the prefix of one function also depends on the tier.
_PREFIX_ALIASES = frozendict(Function="LazyCompile", InterpretedFunction="LazyCompile")


def remove_v8_tier(frame: Frame) -> Frame:
    """Return `frame` without the tier in its name, so that all tiers are one function.

    `JS:*parse app.js:1:9` becomes `JS:parse app.js:1:9`. The original name becomes
    `frame.raw_name`, unless that is already set. Any other frame is returned unchanged.
    """
    if match := _JAVASCRIPT_TIER.match(frame.name):
        name = f"{_PREFIX_ALIASES.get(match[1], match[1])}:{frame.name[match.end() :]}"
    elif match := _WEBASSEMBLY_TIER.fullmatch(frame.name):
        name = match[1]
    else:
        return frame
    return frame._replace(name=name, raw_name=frame.raw_name or frame.name)
