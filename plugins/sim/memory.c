/* Private buffers, counted against the device's limits. */
#include "sim.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

uint64_t sim_available(const ty_device *device) {
    const ty_device_description *description = &device->settings.description;
    uint64_t taken =
        device->opens > device->closes ? description->driver_bytes + device->counters.bytes : 0;
    return description->available > taken ? description->available - taken : 0;
}

static ty_status no_free_range(uint64_t bytes, ty_error *error) {
    return ty_fail(error, TY_OUT_OF_MEMORY, "no free range of %s", ty_bytes_text(bytes).text);
}

ty_status sim_check_room(ty_device *device, uint64_t bytes, ty_error *error) {
    const ty_device_description *limits = &device->settings.description;
    uint64_t taken = limits->driver_bytes + device->counters.bytes;
    if (bytes > limits->memory || taken > limits->memory - bytes) {
        return sim_refuse(device, error, TY_OUT_OF_MEMORY,
                          "%" PRIu64 " bytes do not fit: %" PRIu64 " of %" PRIu64 " are in use",
                          bytes, taken, limits->memory);
    }
    return bytes <= sim_available(device) ? TY_OK : no_free_range(bytes, error);
}

void sim_count_bytes(ty_device *device, uint64_t bytes) {
    sim_counters *counters = &device->counters;
    counters->bytes += bytes;
    if (counters->bytes > counters->peak_bytes) {
        counters->peak_bytes = counters->bytes;
    }
}

static ty_status check_allocation(ty_device *device, uint64_t bytes, ty_error *error) {
    const ty_device_description *limits = &device->settings.description;
    TY_TRY(sim_admit(device, SIM_ALLOC, error));
    if (limits->max_allocation != 0 && bytes > limits->max_allocation) {
        return sim_refuse(device, error, TY_OVER_LIMIT,
                          "a buffer of %" PRIu64 " bytes is above max_allocation, %" PRIu64, bytes,
                          limits->max_allocation);
    }
    TY_TRY(sim_check_room(device, bytes, error));
    uint64_t ceiling = device->settings.allocation_ceiling;
    return ceiling == 0 || bytes <= ceiling ? TY_OK : no_free_range(bytes, error);
}

static bool make_room_in_table(ty_plugin *plugin) {
    if (plugin->buffer_count < plugin->buffer_capacity) {
        return true;
    }
    size_t capacity = plugin->buffer_capacity != 0 ? 2 * plugin->buffer_capacity : 16;
    sim_buffer **buffers = realloc(plugin->buffers, capacity * sizeof *buffers);
    if (buffers != NULL) {
        plugin->buffers = buffers;
        plugin->buffer_capacity = capacity;
    }
    return buffers != NULL;
}

static ty_status add_buffer(ty_device *device, uint64_t bytes, sim_buffer **out_buffer,
                            ty_error *error) {
    TY_TRY(check_allocation(device, bytes, error));
    ty_plugin *plugin = device->plugin;
    sim_buffer *buffer = make_room_in_table(plugin) ? malloc(sizeof *buffer) : NULL;
    size_t alignment = (size_t)device->settings.description.alignment;
    void *data = NULL;
    if (buffer == NULL || posix_memalign(&data, alignment > sizeof data ? alignment : sizeof data,
                                         bytes != 0 ? (size_t)bytes : 1) != 0) {
        free(buffer);
        return ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory to simulate a buffer of %s",
                       ty_bytes_text(bytes).text);
    }
    *buffer = (sim_buffer){++plugin->last_serial, device, bytes, 1, data, false};
    plugin->buffers[plugin->buffer_count++] = buffer;
    sim_counters *counters = &device->counters;
    counters->buffers++;
    counters->allocations++;
    sim_count_bytes(device, bytes);
    if (bytes > counters->largest_allocation) {
        counters->largest_allocation = bytes;
    }
    *out_buffer = buffer;
    return TY_OK;
}

ty_status sim_allocate(ty_device *device, uint64_t bytes, ty_buffer **out_buffer, ty_error *error) {
    sim_buffer *buffer = NULL;
    sim_lock(device);
    ty_status status = add_buffer(device, bytes, &buffer, error);
    sim_unlock(device);
    if (status == TY_OK) {
        memset(buffer->data, SIM_POISON, (size_t)bytes);
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): the handle is never followed. */
        *out_buffer = (ty_buffer *)buffer->serial;
    }
    return status;
}

ty_status sim_borrow(ty_device *device, uint64_t address, uint64_t bytes, ty_buffer **out_buffer,
                     ty_error *error) {
    ty_plugin *plugin = device->plugin;
    ty_status status = TY_OK;
    sim_lock(device);
    sim_buffer *buffer = NULL;
    if (address % device->settings.description.alignment != 0) {
        status = sim_refuse(device, error, TY_INVALID_ARGUMENT, "borrowed memory is not aligned");
    } else if (!make_room_in_table(plugin) || (buffer = malloc(sizeof *buffer)) == NULL) {
        status = ty_fail(error, TY_OUT_OF_MEMORY, "out of host memory for a buffer");
    } else {
        /* NOLINTBEGIN(performance-no-int-to-ptr): one is an address, and the other a handle. */
        *buffer = (sim_buffer){++plugin->last_serial, device, bytes, 1, (char *)address, true};
        *out_buffer = (ty_buffer *)buffer->serial;
        /* NOLINTEND(performance-no-int-to-ptr) */
        plugin->buffers[plugin->buffer_count++] = buffer;
        device->counters.buffers++;
    }
    sim_unlock(device);
    return status;
}

/* Where a serial number is in the table, or would be. */
static size_t position_of(const ty_plugin *plugin, uintptr_t serial) {
    size_t low = 0;
    size_t high = plugin->buffer_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (plugin->buffers[middle]->serial < serial) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

ty_status sim_buffer_find(ty_device *device, ty_address address, uint64_t bytes,
                          sim_buffer **out_buffer, ty_error *error) {
    const ty_plugin *plugin = device->plugin;
    uintptr_t serial = (uintptr_t)address.buffer;
    size_t position = position_of(plugin, serial);
    if (position == plugin->buffer_count || plugin->buffers[position]->serial != serial) {
        return sim_refuse(device, error, TY_INVALID_ARGUMENT, "a buffer %s",
                          serial != 0 && serial <= plugin->last_serial
                              ? "was used after its release"
                              : "is not one of a simulated device");
    }
    sim_buffer *buffer = plugin->buffers[position];
    if (buffer->device != device) {
        return sim_refuse(device, error, TY_INVALID_ARGUMENT, "a buffer belongs to sim:%s",
                          buffer->device->id);
    }
    if (address.offset > buffer->bytes || bytes > buffer->bytes - address.offset) {
        return sim_refuse(device, error, TY_INVALID_ARGUMENT,
                          "%" PRIu64 " bytes at offset %" PRIu64
                          " lie outside a buffer of %" PRIu64,
                          bytes, address.offset, buffer->bytes);
    }
    *out_buffer = buffer;
    return TY_OK;
}

void sim_buffer_unreference(sim_buffer *buffer) {
    if (--buffer->references == 0) {
        free(buffer->borrowed ? NULL : buffer->data);
        free(buffer);
    }
}

void sim_release(ty_device *device, ty_buffer *handle) {
    ty_plugin *plugin = device->plugin;
    sim_buffer *buffer = NULL;
    sim_lock(device);
    if (sim_buffer_find(device, (ty_address){handle, 0}, 0, &buffer, NULL) == TY_OK) {
        if (buffer->references > 1) {
            sim_report_misuse(device, NULL, TY_INVALID_ARGUMENT,
                              "a buffer was released while pending work uses it");
        }
        size_t position = position_of(plugin, buffer->serial);
        plugin->buffer_count--;
        memmove(&plugin->buffers[position], &plugin->buffers[position + 1],
                (plugin->buffer_count - position) * sizeof *plugin->buffers);
        device->counters.buffers--;
        device->counters.bytes -= buffer->borrowed ? 0 : buffer->bytes;
        sim_buffer_unreference(buffer);
    }
    sim_unlock(device);
}

ty_status sim_pin(ty_device *device, void *host, uint64_t bytes, ty_error *error) {
    ty_status status = TY_OK;
    sim_lock(device);
    if (((uintptr_t)host | bytes) % (uint64_t)sysconf(_SC_PAGESIZE) != 0) {
        status =
            sim_refuse(device, error, TY_INVALID_ARGUMENT, "a range to pin is not whole pages");
    } else {
        device->counters.pins++;
    }
    sim_unlock(device);
    return status;
}

void sim_unpin(ty_device *device, void *host) {
    (void)host;
    sim_lock(device);
    if (device->counters.pins == 0) {
        sim_report_misuse(device, NULL, TY_INVALID_ARGUMENT, "memory was unpinned twice");
    } else {
        device->counters.pins--;
    }
    sim_unlock(device);
}
