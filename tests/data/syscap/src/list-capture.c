/* Lists a capture as Sysprof's library reads it, with names from the embedded table alone.
 * One line for each sample (innermost frame first), process, map, mark and counter value. */
#include <stdio.h>
#include <sysprof.h>

static void list_sample(const SysprofCaptureSample *sample, SysprofSymbolResolver *table)
{
    SysprofAddressContext context = SYSPROF_ADDRESS_CONTEXT_USER;
    printf("sample\t%d\t%d", sample->frame.pid, sample->tid);
    for (unsigned i = 0; i < sample->n_addrs; i++) {
        GQuark tag = 0;
        if (sysprof_address_is_context_switch(sample->addrs[i], &context)) {
            printf("\t%s", sysprof_address_context_to_string(context));
            continue;
        }
        g_autofree char *name = sysprof_symbol_resolver_resolve_with_context(
            table, sample->frame.time, sample->frame.pid, context, sample->addrs[i], &tag);
        printf("\t%s", name ? name : "?");
    }
    puts("");
}

#define READ(Type, kind) \
    const Type *kind = sysprof_capture_reader_read_##kind(reader); \
    if (!kind) return 1

int main(int argc, char **argv)
{
    SysprofCaptureReader *reader = argc == 2 ? sysprof_capture_reader_new(argv[1]) : NULL;
    SysprofSymbolResolver *table = sysprof_capture_symbol_resolver_new();
    SysprofCaptureFrameType type;
    if (!reader)
        return 1;
    sysprof_symbol_resolver_load(table, reader);
    sysprof_capture_reader_reset(reader);
    while (sysprof_capture_reader_peek_type(reader, &type)) {
        if (type == SYSPROF_CAPTURE_FRAME_SAMPLE) {
            READ(SysprofCaptureSample, sample);
            list_sample(sample, table);
        } else if (type == SYSPROF_CAPTURE_FRAME_PROCESS) {
            READ(SysprofCaptureProcess, process);
            printf("process\t%d\t%s\n", process->frame.pid, process->cmdline);
        } else if (type == SYSPROF_CAPTURE_FRAME_MAP) {
            READ(SysprofCaptureMap, map);
            printf("map\t%d\t%s\n", map->frame.pid, map->filename);
        } else if (type == SYSPROF_CAPTURE_FRAME_MARK) {
            READ(SysprofCaptureMark, mark);
            printf("mark\t%lld\t%s\t%s\n", (long long)mark->duration, mark->group, mark->message);
        } else if (type == SYSPROF_CAPTURE_FRAME_CTRDEF) {
            READ(SysprofCaptureCounterDefine, counter_define);
            const SysprofCaptureCounter *counter = counter_define->counters;
            printf("counter\t%u\t%s\t%u\n", counter->id, counter->category, counter->type);
        } else if (type == SYSPROF_CAPTURE_FRAME_CTRSET) {
            READ(SysprofCaptureCounterSet, counter_set);
            const SysprofCaptureCounterValues *group = counter_set->values;
            printf("value\t%u\t%lld\n", group->ids[0], (long long)group->values[0].v64);
        } else if (!sysprof_capture_reader_skip(reader)) {
            return 1;
        }
    }
    return 0;
}
