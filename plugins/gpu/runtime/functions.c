/* A device's kernels, by what they were specialised for. */
#include "runtime.h"

#include <stdlib.h>
#include <string.h>
#include <tensoryard/system.h>

/* What a kernel may use without asking. */
enum { DEFAULT_SHARED_BYTES = 48 << 10 };
enum { MOST_HELPERS = 15 };

/* The functions that are still to be loaded, and the first failure. */
typedef struct load_queue {
    ty_device *device;
    pthread_mutex_t lock;
    gpu_function *next;
    ty_status status;
    ty_error *error;
} load_queue;

static size_t key_bytes(const gpu_kernel *key) {
    return offsetof(gpu_kernel, program.code) + key->program.length * sizeof(ty_instruction);
}

static size_t bucket_of(const gpu_kernel *key) {
    uint64_t hash = 0;
    for (size_t offset = 0; offset + sizeof hash <= key_bytes(key); offset += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, (const char *)key + offset, sizeof word);
        hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    }
    return hash % GPU_FUNCTION_BUCKETS;
}

ty_status gpu_find_function(ty_device *device, const gpu_kernel *key, gpu_function **out_function,
                            ty_error *error) {
    gpu_function **bucket = &device->functions[bucket_of(key)];
    gpu_function *function = *bucket;
    while (function != NULL && memcmp(&function->key, key, key_bytes(key)) != 0) {
        function = function->next;
    }
    if (function == NULL) {
        function = malloc(sizeof *function);
        if (function == NULL) {
            return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for the kernel %s",
                           key->name);
        }
        *function = (gpu_function){.next = *bucket, .shared_limit = DEFAULT_SHARED_BYTES};
        memcpy(&function->key, key, sizeof *key);
        *bucket = function;
    }
    *out_function = function;
    return TY_OK;
}

void gpu_want_function(gpu_function **list, gpu_function *function) {
    if (!function->is_loaded && !function->is_wanted) {
        function->is_wanted = true;
        function->next_wanted = *list;
        *list = function;
    }
}

static void load_queued(load_queue *queue) {
    ty_device *device = queue->device;
    pthread_mutex_lock(&queue->lock);
    while (queue->next != NULL && queue->status == TY_OK) {
        gpu_function *function = queue->next;
        queue->next = function->next_wanted;
        pthread_mutex_unlock(&queue->lock);
        ty_error error;
        ty_status status = device->vendor->load(device, function, &error);
        pthread_mutex_lock(&queue->lock);
        function->is_loaded = status == TY_OK;
        device->counters.kernels += function->is_loaded;
        if (status != TY_OK && queue->status == TY_OK) {
            queue->status = ty_fail(queue->error, status, "%s", error.message);
        }
    }
    pthread_mutex_unlock(&queue->lock);
}

static void *help(void *argument) {
    load_queue *queue = argument;
    gpu_visit visit;
    if (gpu_enter(queue->device, &visit, NULL) == TY_OK) {
        load_queued(queue);
        gpu_leave(&visit);
    }
    return NULL;
}

ty_status gpu_load_functions(ty_device *device, gpu_function *list, ty_error *error) {
    uint32_t count = 0;
    for (gpu_function *function = list; function != NULL; function = function->next_wanted) {
        function->is_wanted = false;
        count++;
    }
    load_queue queue = {device, PTHREAD_MUTEX_INITIALIZER, list, TY_OK, error};
    pthread_t helpers[MOST_HELPERS];
    uint32_t started = 0;
    while (started < MOST_HELPERS && started + 1 < count &&
           started + 1 < device->plugin->host->thread_count &&
           ty_thread_start(&helpers[started], help, &queue)) {
        started++;
    }
    load_queued(&queue);
    while (started > 0) {
        pthread_join(helpers[--started], NULL);
    }
    pthread_mutex_destroy(&queue.lock);
    return queue.status;
}

ty_status gpu_allow_shared(ty_device *device, gpu_function *function, uint32_t bytes,
                           ty_error *error) {
    if (bytes > function->shared_limit && device->vendor->allow_shared != NULL) {
        TY_TRY(device->vendor->allow_shared(device, function, bytes, error));
        function->shared_limit = bytes;
    }
    return TY_OK;
}

void gpu_release_functions(ty_device *device) {
    for (size_t bucket = 0; bucket < GPU_FUNCTION_BUCKETS; bucket++) {
        while (device->functions[bucket] != NULL) {
            gpu_function *function = device->functions[bucket];
            device->functions[bucket] = function->next;
            if (function->is_loaded) {
                device->vendor->unload(device, function);
            }
            free(function);
        }
    }
}
