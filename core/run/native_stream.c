/* Ordering a run between the earlier and the later work of one of the caller's own streams. */
#include "run/executor.h"
#include "run/link.h"

static ty_queue *gateway(const ty_run *run) {
    return run->native.pool->lanes[0].queue;
}

/* On the device where the two can wait for each other, and otherwise on the host. */
static ty_status follow(ty_queue *queue, ty_queue *other, uint64_t ticket, ty_error *error) {
    bool direct = queue->driver == other->driver ||
                  ty_link_bandwidth(other->driver->device, queue->driver->device) > 0;
    return direct ? ty_queue_wait(queue, other, ticket, error)
                  : ty_queue_sync(other, ticket, TY_FOREVER, error);
}

ty_status ty_native_stream_await(ty_run *run, ty_error *error) {
    return ty_queue_wait_native(gateway(run), run->native.handle, &run->native_ticket, error);
}

ty_status ty_native_stream_follow(const ty_run *run, ty_queue *queue, ty_error *error) {
    return follow(queue, gateway(run), run->native_ticket, error);
}

ty_status ty_native_stream_signal(const ty_run *run, ty_error *error) {
    const ty_prepared *prepared = run->prepared;
    for (uint32_t i = 0; i < prepared->tail_count; i++) {
        uint32_t step = prepared->tails[i];
        TY_TRY(follow(gateway(run), prepared->steps[step].lane->queue,
                      atomic_load(&run->frame->tickets[step]), error));
    }
    return ty_queue_signal_native(gateway(run), run->native.handle, error);
}
