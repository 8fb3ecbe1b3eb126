#include "choices.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/cache.h>

enum { MOST_CHOICES = 1 << 14, NAME_BYTES = 64 };

/* The file is an array of these, oldest first. */
struct gpu_choice {
    uint64_t key;
    uint64_t choice;
};

uint64_t gpu_node_key(const ty_node *node, uint64_t scratch_bytes) {
    const uint64_t head[] = {node->op, node->flags, scratch_bytes};
    uint64_t key = ty_hash(0, head, sizeof head);
    key = ty_hash(key, &node->attributes, sizeof node->attributes);
    key = ty_hash(key, node->program, node->program_length * sizeof *node->program);
    for (uint32_t index = 0; index < node->input_count + node->output_count; index++) {
        const ty_operand *operand = ty_node_operand(node, index);
        const uint64_t form[] = {operand->dtype, operand->packing};
        key = ty_hash(key, form, sizeof form);
        key = ty_hash(key, operand->shape, operand->rank * sizeof *operand->shape);
        key = ty_hash(key, operand->strides, operand->rank * sizeof *operand->strides);
    }
    return key;
}

/* All that decides which choices a node has, or which of them is fastest, is in the name. */
static void name_file(const ty_device *device, char name[NAME_BYTES]) {
    const gpu_target *target = &device->target;
    const char *texts[] = {TY_VERSION, device->gpu->description.product,
                           target->preferred != NULL ? target->preferred : ""};
    const uint64_t numbers[] = {target->processors, target->shared_bytes, target->units,
                                target->allows_f16_sums};
    uint64_t hash = ty_hash(0, numbers, sizeof numbers);
    for (size_t index = 0; index < TY_COUNT(texts); index++) {
        hash = ty_hash(hash, texts[index], strlen(texts[index]));
    }
    snprintf(name, NAME_BYTES, "tuning-%d-%016" PRIx64, device->gpu->driver_version, hash);
}

static const gpu_choice *look_up(const gpu_choices *known, uint64_t key) {
    for (uint32_t index = 0; index < known->count; index++) {
        if (known->items[index].key == key) {
            return &known->items[index];
        }
    }
    return NULL;
}

static gpu_choices read_file(const ty_device *device) {
    char name[NAME_BYTES];
    name_file(device, name);
    size_t bytes = 0;
    gpu_choices found = {.items = ty_cache_read(device->plugin->host, name, &bytes),
                         .is_read = true};
    size_t count = bytes / sizeof *found.items;
    found.count = count <= MOST_CHOICES ? (uint32_t)count : 0;
    return found;
}

static void append(gpu_choices *known, gpu_choice item) {
    if (known->count == MOST_CHOICES) {
        known->count /= 2;
        memcpy(known->items, known->items + known->count, known->count * sizeof item);
    }
    gpu_choice *items = realloc(known->items, (known->count + 1) * sizeof item);
    if (items != NULL) {
        items[known->count++] = item;
        known->items = items;
    }
}

bool gpu_find_choice(ty_device *device, uint64_t key, uint32_t *out_choice) {
    if (!device->choices.is_read) {
        device->choices = read_file(device);
    }
    const gpu_choice *found = look_up(&device->choices, key);
    if (found != NULL) {
        *out_choice = (uint32_t)found->choice;
    }
    return found != NULL;
}

void gpu_keep_choice(ty_device *device, uint64_t key, uint32_t choice) {
    append(&device->choices, (gpu_choice){key, choice});
}

void gpu_save_choices(ty_device *device) {
    gpu_choices all = read_file(device);
    for (uint32_t index = 0; index < device->choices.count; index++) {
        if (look_up(&all, device->choices.items[index].key) == NULL) {
            append(&all, device->choices.items[index]);
        }
    }
    char name[NAME_BYTES];
    name_file(device, name);
    ty_cache_write(device->plugin->host, name, all.items, all.count * sizeof *all.items);
    free(all.items);
}
