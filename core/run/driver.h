/* The one thin wrapper around each method of a plugin's device. It opens and closes the device as
   it is needed, serialises calls, keeps the context's budget, and puts the device's name in errors.

   Every buffer, queue, executable and pin holds its device open. Everything here is thread-safe,
   and `error` is never NULL. */
#ifndef TY_RUN_DRIVER_H
#define TY_RUN_DRIVER_H

#include "loader/context.h"

#include <tensoryard/plugin_kit.h>

/* What the sessions of a context share on one device. See weights.c, precedent.c and link.c. */
typedef struct ty_shared {
    pthread_mutex_t loading; /* held while weights are looked up and loaded; taken before `lock` */
    pthread_mutex_t lock;    /* for the lists */
    struct ty_weight_block *weights;
    struct ty_precedent *precedents;
    struct ty_link *links;
} ty_shared;

/* The verdict on direct copies from `source` to the device that holds it. */
typedef struct ty_link {
    struct ty_link *next;
    const ty_core_device *source;
    bool sound;
} ty_link;

typedef struct ty_driver {
    const char *name;
    ty_core_device *device; /* NULL for the host */
    const ty_backend *backend;
    bool host_memory;
    bool concurrent;
    pthread_mutex_t calls; /* held in each call, unless `concurrent`; taken after `lock` */

    pthread_mutex_t lock; /* for the fields from here to `queues` */
    ty_device *handle;
    uint64_t holders;
    uint64_t allocated;
    uint64_t capacity; /* for all of the context's buffers; UINT64_MAX if unknown */
    struct ty_queue *queues;

    ty_shared shared;
} ty_driver;

/* A stream. It has several users only on a device that has no more streams to give. */
typedef struct ty_queue {
    ty_driver *driver;
    ty_stream *stream;
    pthread_mutex_t *calls; /* the driver's, or else `own_calls` */
    pthread_mutex_t own_calls;
    uint64_t last_ticket; /* under `calls` */
    atomic_bool failed;
    uint32_t users; /* under the driver's lock, as is `next` */
    struct ty_queue *next;
} ty_queue;

/* For the loader, once the device's description is final. Destroying a device that has no driver
   does nothing. */
ty_status ty_driver_create(ty_core_device *device, ty_error *error);
void ty_driver_destroy(ty_core_device *device);

/* For a child of fork, in which another thread may have left the host's driver locked. */
void ty_driver_reset_host(void);
/* A device's driver, or the host's for NULL. */
ty_driver *ty_driver_of(const ty_core_device *device);
bool ty_driver_is_lost(const ty_driver *driver);

/* ---- Memory ---- */

/* What is left of the budget, given what the plugin says is free now; UINT64_MAX if unknown. */
uint64_t ty_driver_room(ty_driver *driver);
ty_status ty_driver_allocate(ty_driver *driver, uint64_t bytes, ty_buffer **out_buffer,
                             ty_error *error);
/* `bytes` is what was asked for. A NULL buffer is ignored. */
void ty_driver_release(ty_driver *driver, ty_buffer *buffer, uint64_t bytes);

/* Takes from the budget what an executable will allocate for itself, and gives it back. */
ty_status ty_driver_reserve(ty_driver *driver, uint64_t bytes, ty_error *error);
void ty_driver_unreserve(ty_driver *driver, uint64_t bytes);

/* Pins one of the host's buffers. False if the plugin cannot, which only costs speed. */
bool ty_driver_pin(ty_driver *driver, ty_buffer *host_buffer, uint64_t bytes);
void ty_driver_unpin(ty_driver *driver, ty_buffer *host_buffer);

ty_status ty_driver_pack(ty_driver *driver, const ty_packing *packing, const ty_operand *source,
                         const void *data, void *target, ty_error *error);

/* ---- Sharing with the device's native API ---- */

/* As ty_interop_extension.identify. */
uint32_t ty_driver_native_type(const ty_driver *driver, int32_t *out_ordinal);
/* Fails if it shares nothing, and then the rest may not be called. */
ty_status ty_driver_check_interop(const ty_driver *driver, ty_error *error);
ty_status ty_driver_borrow(ty_driver *driver, uint64_t address, uint64_t bytes,
                           ty_buffer **out_buffer, ty_error *error);
/* Both take a NULL buffer, and the second also one in host memory. */
void ty_driver_let_go(ty_driver *driver, ty_buffer *buffer);
uint64_t ty_driver_address(ty_driver *driver, ty_buffer *buffer);
ty_status ty_queue_wait_native(ty_queue *queue, void *native, uint64_t *out_ticket,
                               ty_error *error);
ty_status ty_queue_signal_native(ty_queue *queue, void *native, ty_error *error);

/* ---- Executables ---- */

ty_status ty_driver_prepare(ty_driver *driver, const ty_partition *partition,
                            ty_executable **out_executable, ty_error *error);
void ty_driver_release_executable(ty_driver *driver, ty_executable *executable);

/* None if the device is not open. */
uint32_t ty_driver_counters(ty_driver *driver, ty_counter *counters, uint32_t capacity);

/* ---- Queues ---- */

ty_status ty_queue_create(ty_driver *driver, ty_queue **out_queue, ty_error *error);
/* The queue is idle, or NULL. */
void ty_queue_release(ty_queue *queue);

ty_status ty_queue_submit(ty_queue *queue, ty_executable *executable,
                          const ty_submission *submission, uint64_t *out_ticket, ty_error *error);
ty_status ty_queue_copy(ty_queue *queue, uint32_t direction, void *host, ty_address device,
                        uint64_t bytes, uint64_t *out_ticket, ty_error *error);
ty_status ty_queue_copy_peer(ty_queue *queue, ty_address target, ty_driver *source_driver,
                             ty_address source, uint64_t bytes, uint64_t *out_ticket,
                             ty_error *error);
/* `queues` are those of the exchange's streams. */
ty_status ty_queues_exchange(ty_queue *const *queues, const ty_exchange *exchange,
                             uint64_t *out_tickets, ty_error *error);
/* Needs the packing extension's `upload`. It is complete, or has failed, when this returns. */
ty_status ty_queue_pack_now(ty_queue *queue, const ty_packing *packing, const ty_operand *source,
                            const void *data, ty_address target, ty_error *error);
/* `other` is of the same device, or of a peer. */
ty_status ty_queue_wait(ty_queue *queue, ty_queue *other, uint64_t ticket, ty_error *error);
ty_status ty_queue_sync(ty_queue *queue, uint64_t ticket, uint64_t timeout, ty_error *error);
/* Returns when nothing more will run on the queue, with the failure that stopped it, if any. */
ty_status ty_queue_drain(ty_queue *queue, ty_error *error);
/* A copy that is complete, or has failed for good, when this returns. */
ty_status ty_queue_copy_now(ty_queue *queue, uint32_t direction, void *host, ty_address device,
                            uint64_t bytes, ty_error *error);

/* Each is false if the plugin keeps no times. */
bool ty_queue_keep_times(ty_queue *queue, bool enabled);
bool ty_queue_read_times(ty_queue *queue, uint64_t ticket, uint64_t *out_begin, uint64_t *out_end);

#endif
