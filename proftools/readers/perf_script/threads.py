"""Parsing the thread names and ids in the headers of `perf script` text."""

from proftools.model.names import decode_name
from proftools.model.stacks import Thread
from proftools.readers.perf_script.dialect import THREAD_ID_WIDTH
from proftools.readers.perf_script.layout import THREAD_IDS


def parse_thread(text: bytes, *, has_ids: bool) -> Thread:
    """Parse `text`, such as `pool 1 io  4120/4131`. If `has_ids`, a single number is the tid."""
    ids = THREAD_IDS.search(text) if has_ids else None
    name_text = text[: ids.start()] if ids else text
    name = decode_name(name_text).removeprefix("\ufeff").strip() or None
    if not ids:
        return Thread(name)
    return Thread(name, int(ids[1]) if ids[1] else None, int(ids[2]))


def unify_threads(threads: list[Thread]) -> list[Thread]:
    """Correct the names in `threads` if only some of the concatenated texts have thread ids."""
    names = {thread.name for thread in threads}
    with_padded_id = {}
    for thread in threads:
        text = (thread.name or "").encode(errors="replace")
        # perf prints a space, then the padded id.
        ids = THREAD_IDS.search(text) if thread.tid is None else None
        if ids and len(ids[0]) > THREAD_ID_WIDTH:
            with_padded_id[thread] = parse_thread(text, has_ids=True)
    if any(thread.name in names for thread in with_padded_id.values()):
        return [with_padded_id.get(thread, thread) for thread in threads]
    # In a text without ids, the number that ends a name such as `pool 1` was parsed as an id.
    return [
        Thread(name) if (name := f"{thread.name} {thread.tid}") in names else thread
        for thread in threads
    ]
