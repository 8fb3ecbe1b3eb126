/* Sequences, as lists of values that exist only while the graph is built. */
#include "values.h"

typedef struct value_store {
    ty_value *values;
    uint32_t count;
} value_store;

/* The start of a store. A sequence never changes, so a longer one can share its store, and a loop
   that appends copies nothing. */
struct onnx_sequence {
    value_store *store;
    uint32_t count;
};

static onnx_sequence empty_sequence(onnx_call *call) {
    return (onnx_sequence){.store = scratch(call, 1, sizeof(value_store))};
}

/* `list` must reach the end of its store. */
static void append(onnx_call *call, onnx_sequence *list, ty_value value) {
    *APPEND(call->task, list->store->values, list->store->count) = value;
    list->count++;
}

static void append_range(onnx_call *call, onnx_sequence *list, onnx_sequence source, uint32_t begin,
                         uint32_t end) {
    spend_steps(call, (end - begin) / 8);
    for (uint32_t i = begin; i < end; i++) {
        append(call, list, source.store->values[i]);
    }
}

static onnx_sequence sequence_input(onnx_call *call) {
    const onnx_sequence *list = input_item(call, 0).sequence;
    if (list == NULL) {
        fail_invalid(call, "input 0 is a tensor, and must be a sequence");
    }
    return *list;
}

static ty_value give_sequence(onnx_call *call, onnx_sequence list) {
    onnx_sequence *kept = scratch(call, 1, sizeof *kept);
    *kept = list;
    set_output_item(call, 0, (onnx_item){.sequence = kept});
    return 0;
}

/* A position from 0 to `last`, which is also what no value stands for. */
static uint32_t position_in(onnx_call *call, onnx_sequence list, ty_value given, int64_t last) {
    int64_t position = given != 0 ? read_integer(call, given) : last;
    if (position < -(int64_t)list.count || position > last) {
        fail_invalid(call, "position %" PRId64 " is outside a sequence of %u", position,
                     list.count);
    }
    return (uint32_t)(position < 0 ? position + list.count : position);
}

static ty_value lower_empty(onnx_call *call) {
    return give_sequence(call, empty_sequence(call));
}

static ty_value lower_construct(onnx_call *call) {
    onnx_sequence list = empty_sequence(call);
    for (uint32_t i = 0; i < input_count(call); i++) {
        append(call, &list, input(call, i));
    }
    return give_sequence(call, list);
}

static ty_value lower_length(onnx_call *call) {
    int64_t count = sequence_input(call).count;
    return ty_constant(call->graph, TY_I64, 0, NULL, &count);
}

static ty_value lower_at(onnx_call *call) {
    onnx_sequence list = sequence_input(call);
    uint32_t position = position_in(call, list, input(call, 1), (int64_t)list.count - 1);
    return list.store->values[position];
}

static ty_value lower_insert(onnx_call *call) {
    onnx_sequence given = sequence_input(call);
    uint32_t position = position_in(call, given, optional_input(call, 2), given.count);
    onnx_sequence list = given;
    if (position != given.store->count) {
        list = empty_sequence(call);
        append_range(call, &list, given, 0, position);
    }
    append(call, &list, input(call, 1));
    append_range(call, &list, given, position, given.count);
    return give_sequence(call, list);
}

static ty_value lower_erase(onnx_call *call) {
    onnx_sequence given = sequence_input(call);
    uint32_t position = position_in(call, given, optional_input(call, 1), (int64_t)given.count - 1);
    onnx_sequence list = empty_sequence(call);
    append_range(call, &list, given, 0, position);
    append_range(call, &list, given, position + 1, given.count);
    return give_sequence(call, list);
}

/* One size is that of every part, of which the last may fall short. */
static onnx_integers part_sizes(onnx_call *call, ty_value given, int64_t extent) {
    if (given != 0 && rank_of(call, given) > 0) {
        onnx_integers sizes = read_integers(call, given);
        spend_steps(call, sizes.count);
        return sizes;
    }
    int64_t size = given != 0 ? read_integer(call, given) : 1;
    if (size < 1) {
        fail_invalid(call, "a part's size of %" PRId64 " is not above zero", size);
    }
    int64_t count = extent / size + (extent % size != 0);
    spend_steps(call, count);
    onnx_integers sizes = {scratch(call, count, sizeof(int64_t)), (uint32_t)count};
    for (int64_t i = 0; i < count; i++) {
        sizes.items[i] = clamp_integer(extent - i * size, 0, size);
    }
    return sizes;
}

static ty_value lower_split(onnx_call *call) {
    ty_value x = input(call, 0);
    ty_value given = optional_input(call, 1);
    int32_t axis = axis_attribute(call, 0, rank_of(call, x));
    onnx_integers sizes = part_sizes(call, given, extent_of(call, x, axis));
    ty_value *parts = split_axis(call, x, axis, sizes);
    bool drops = given == 0 && !flag_attribute(call, "keepdims", true);
    onnx_sequence list = empty_sequence(call);
    for (uint32_t i = 0; i < sizes.count; i++) {
        append(call, &list, drops ? remove_axes(call, parts[i], 1U << axis) : parts[i]);
    }
    return give_sequence(call, list);
}

static ty_value lower_concat(onnx_call *call) {
    onnx_sequence given = sequence_input(call);
    if (given.count == 0) {
        fail_invalid(call, "the sequence is empty");
    }
    spend_steps(call, given.count);
    ty_value *parts = scratch(call, given.count, sizeof *parts);
    memcpy(parts, given.store->values, given.count * sizeof *parts);
    bool stacks = flag_attribute(call, "new_axis", false);
    int32_t axis = axis_attribute(call, 0, rank_of(call, parts[0]) + stacks);
    return stacks ? stack(call, parts, given.count, axis)
                  : ty_concat(call->graph, given.count, parts, axis);
}

const onnx_op sequence_ops[] = {{"ConcatFromSequence", .lower = lower_concat},
                                {"SequenceAt", lower_at, .reads = INPUT(1)},
                                {"SequenceConstruct", .lower = lower_construct},
                                {"SequenceEmpty", .lower = lower_empty},
                                {"SequenceErase", lower_erase, .reads = INPUT(1)},
                                {"SequenceInsert", lower_insert, .reads = INPUT(2)},
                                {"SequenceLength", lower_length, .ignores = INPUT(0)},
                                {"SplitToSequence", lower_split, .reads = INPUT(1)},
                                {0}};
