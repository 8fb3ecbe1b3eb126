#include "run/trace.h"

#include "base/writer.h"

#include <inttypes.h>

enum { MAX_COUNTERS = 64 };

typedef struct ty_trace_event {
    const char *name;
    const ty_lane *lane;
    ty_step_kind kind;
    bool device_clock; /* or else the times are those of the call that issued it */
    uint64_t run;
    uint64_t size; /* ops or bytes */
    uint64_t begin;
    uint64_t end;
} ty_trace_event;

void ty_trace_record(ty_trace *trace, const ty_prepared *prepared, const ty_frame *frame,
                     uint64_t run) {
    for (uint32_t i = 0; i < prepared->plan->step_count && !trace->incomplete; i++) {
        const ty_step *step = &prepared->plan->steps[i];
        ty_trace_event event = {
            .name = ty_arena_printf(&trace->arena, "%s", step->name),
            .lane = prepared->steps[i].lane,
            .kind = step->kind,
            .run = run,
            .size = step->kind == TY_STEP_LAUNCH ? step->op_count : step->bytes,
        };
        event.device_clock = ty_queue_read_times(event.lane->queue, atomic_load(&frame->tickets[i]),
                                                 &event.begin, &event.end);
        if (!event.device_clock) {
            event.begin = frame->times[2 * i];
            event.end = frame->times[2 * i + 1];
        }
        trace->events =
            ty_arena_grow(&trace->arena, trace->events, trace->event_count, sizeof event);
        trace->incomplete = event.name == NULL || trace->events == NULL;
        if (!trace->incomplete) {
            trace->events[trace->event_count++] = event;
        }
    }
}

/* The format counts in microseconds. */
static void write_interval(ty_writer *writer, const char *key, uint64_t begin, uint64_t end) {
    uint64_t nanoseconds = end > begin ? end - begin : 0;
    ty_writer_printf(writer, ", \"%s\": %" PRIu64 ".%03" PRIu64, key, nanoseconds / 1000,
                     nanoseconds % 1000);
}

static void write_event(ty_writer *writer, const ty_trace *trace, const ty_trace_event *event) {
    static const char *const kinds[] = {[TY_STEP_LAUNCH] = "launch",
                                        [TY_STEP_UPLOAD] = "upload",
                                        [TY_STEP_DOWNLOAD] = "download",
                                        [TY_STEP_PEER] = "peer",
                                        [TY_STEP_EXCHANGE] = "exchange"};
    const ty_stream_pool *pool = event->lane->pool;
    ty_writer_printf(writer, ",\n{\"ph\": \"X\", \"pid\": %u, \"tid\": %td, \"cat\": \"%s\"",
                     pool->number, event->lane - pool->lanes, kinds[event->kind]);
    write_interval(writer, "ts", trace->origin, event->begin);
    write_interval(writer, "dur", event->begin, event->end);
    ty_writer_printf(writer,
                     ", \"args\": {\"run\": %" PRIu64 ", \"%s\": %" PRIu64 ", \"clock\": \"%s\"}",
                     event->run, event->kind == TY_STEP_LAUNCH ? "ops" : "bytes", event->size,
                     event->device_clock ? "device" : "host");
    ty_writer_printf(writer, ", \"name\": ");
    ty_writer_json_string(writer, event->name);
    ty_writer_printf(writer, "}");
}

static void write_tracks(ty_writer *writer, const ty_stream_pool *pool) {
    ty_writer_printf(
        writer, "{\"ph\": \"M\", \"pid\": %u, \"name\": \"process_name\", \"args\": {\"name\": ",
        pool->number);
    ty_writer_json_string(writer, pool->driver->name);
    ty_writer_printf(writer, "}}");
    for (uint32_t i = 0; i < pool->lane_count; i++) {
        ty_writer_printf(writer,
                         ",\n{\"ph\": \"M\", \"pid\": %u, \"tid\": %u, \"name\": \"thread_name\", "
                         "\"args\": {\"name\": \"stream %u\"}}",
                         pool->number, i, i);
    }
}

static void write_counters(ty_writer *writer, const ty_trace *trace, const ty_stream_pool *pool) {
    ty_counter counters[MAX_COUNTERS];
    uint32_t count = ty_driver_counters(pool->driver, counters, MAX_COUNTERS);
    for (uint32_t i = 0; i < count; i++) {
        ty_writer_printf(writer, ",\n{\"ph\": \"C\", \"pid\": %u", pool->number);
        write_interval(writer, "ts", trace->origin, ty_now());
        ty_writer_printf(writer,
                         ", \"args\": {\"value\": %" PRIu64 "}, \"name\": ", counters[i].value);
        ty_writer_json_string(writer, counters[i].name);
        ty_writer_printf(writer, "}");
    }
}

static bool appears(const ty_trace *trace, const ty_stream_pool *pool) {
    for (size_t i = 0; i < trace->event_count; i++) {
        if (trace->events[i].lane->pool == pool) {
            return true;
        }
    }
    return false;
}

ty_status ty_trace_write(const ty_trace *trace, const ty_pools *pools, char **out_json,
                         ty_error *error) {
    if (trace->incomplete) {
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory while recording the trace");
    }
    ty_writer writer = {0};
    ty_writer_printf(&writer, "{\"displayTimeUnit\": \"ns\", \"traceEvents\": [");
    const char *separator = "\n";
    for (uint32_t i = 0; i < pools->count; i++) {
        if (appears(trace, &pools->pools[i])) {
            ty_writer_printf(&writer, "%s", separator);
            write_tracks(&writer, &pools->pools[i]);
            write_counters(&writer, trace, &pools->pools[i]);
            separator = ",\n";
        }
    }
    for (size_t i = 0; i < trace->event_count; i++) {
        write_event(&writer, trace, &trace->events[i]);
    }
    ty_writer_printf(&writer, "\n]}\n");
    return ty_writer_finish(&writer, out_json, error);
}

void ty_trace_release(ty_trace *trace) {
    ty_arena_release(&trace->arena);
    *trace = (ty_trace){0};
}
