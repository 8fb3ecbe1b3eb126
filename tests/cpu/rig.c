#include "rig.h"

#include <dlfcn.h>
#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static void expect_ok(ty_status status, const ty_error *error) {
    if (status != TY_OK) {
        fail_msg("%s", error->message);
    }
}

static void *allocate(size_t bytes) {
    void *memory = memalign(64, bytes);
    if (!memory) {
        abort();
    }
    return memory;
}

static void read_option(void *context, const char *device_id, const char *key,
                        ty_option_value *out_value) {
    (void)device_id;
    const rig *self = context;
    out_value->is_set = 1;
    out_value->integer = strcmp(key, "isa") == 0 ? self->isa : self->wide_activations;
    out_value->text = "forced";
}

static const ty_plugin_api *load_plugin(void) {
    const char *path = getenv("TENSORYARD_TEST_CPU_PLUGIN"); /* for tests moved elsewhere */
    void *library = dlopen(path ? path : CPU_PLUGIN, RTLD_NOW);
    assert_non_null(library);
    ty_plugin_entry_function entry = (ty_plugin_entry_function)dlsym(library, "ty_plugin_entry");
    return entry(TY_ABI_VERSION, TY_ABI_VERSION);
}

/* The choices of plugin.cpu.isa from that one on, or NULL past the last. */
static const char *isa_choice(int isa) {
    const char *choice = load_plugin()->options[0].choices;
    for (; isa > 0 && choice; isa--) {
        choice = strchr(choice, '|');
        choice = choice ? choice + 1 : NULL;
    }
    return choice;
}

int isa_named(const char *name) {
    for (int isa = 0; isa_choice(isa); isa++) {
        const size_t length = strcspn(isa_choice(isa), "|");
        if (strlen(name) == length && strncmp(isa_choice(isa), name, length) == 0) {
            return isa;
        }
    }
    return -1;
}

static bool open_with(rig *self, int isa, uint32_t threads, bool wide_activations) {
    *self = (rig){.api = load_plugin(), .isa = isa, .wide_activations = wide_activations};
    self->host = (ty_host){.struct_size = sizeof self->host,
                           .thread_count = threads,
                           .context = self,
                           .option = read_option};
    ty_error error;
    uint32_t devices;
    ty_status status = self->api->create(&self->host, &self->plugin, &devices, &error);
    if (status == TY_NOT_FOUND) {
        return false;
    }
    expect_ok(status, &error);
    expect_ok(self->api->open(self->plugin, 0, &self->device, &error), &error);
    ty_device_description description = {.struct_size = sizeof description};
    expect_ok(self->api->describe(self->plugin, 0, &description, &error), &error);
    self->amx = strstr(description.product, "(amx,") != NULL;
    return true;
}

bool rig_open(rig *self, int isa, uint32_t threads) {
    return open_with(self, isa, threads, false);
}

void rig_close(rig *self) {
    self->api->device_api->close(self->device);
    self->api->destroy(self->plugin);
}

uint64_t rig_counter(const rig *self, const char *name) {
    const ty_counters_extension *extension =
        self->api->extension(self->plugin, TY_EXTENSION_COUNTERS, 1);
    ty_counter counters[16];
    uint32_t count = extension->read(self->device, counters, TY_COUNT(counters));
    for (uint32_t index = 0; index < count; index++) {
        if (strcmp(counters[index].name, name) == 0) {
            return counters[index].value;
        }
    }
    fail_msg("there is no counter %s", name);
    return 0;
}

static uint32_t next_random(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 33);
}

int64_t random_between(int64_t low, int64_t high) {
    return low + next_random() % (high - low + 1);
}

/* Random bytes, but for the f16 scales at the start of a block, or at the end for Q6_K. */
static void fill_blocks(uint8_t *data, size_t bytes, ty_dtype dtype) {
    const size_t block = ty_dtype_lookup(dtype)->block_bytes;
    for (size_t index = 0; index < bytes; index++) {
        data[index] = (uint8_t)next_random();
    }
    bool has_minimum = dtype == TY_Q5_1 || dtype == TY_Q4_K || dtype == TY_Q5_K;
    for (size_t start = dtype == TY_Q6_K ? block - 2 : 0; start < bytes; start += block) {
        uint16_t scales[] = {0x1400 + next_random() % 0x800, 0x1400 + next_random() % 0x800};
        memcpy(data + start, scales, has_minimum ? 4 : 2);
    }
}

static void fill(void *data, ty_dtype dtype, int64_t count) {
    if (ty_dtype_is_quantised(dtype)) {
        fill_blocks(data, ty_dtype_bytes(dtype, count), dtype);
        return;
    }
    if (dtype == TY_C64) {
        dtype = TY_F32;
        count *= 2;
    }
    float *values = allocate(count * sizeof *values);
    for (int64_t index = 0; index < count; index++) {
        values[index] = ty_dtype_is_float(dtype) ? (float)next_random() / (1 << 30) - 1
                                                 : (float)(next_random() % 10);
    }
    ty_operand target = DENSE(dtype, count);
    ty_operand source = DENSE(TY_F32, count);
    ty_operand_copy(&target, data, &source, values);
    free(values);
}

void problem_init(problem *self, const ty_draft *draft) {
    memset(self, 0, sizeof *self);
    ty_draft_copy(&self->draft, &draft->node);
    ty_error error;
    expect_ok(ty_op_infer(&self->draft, &error), &error);
    for (uint32_t index = 0; index <= draft->node.input_count; index++) {
        ty_operand *operand = &self->draft.operands[index];
        int64_t begin;
        int64_t end;
        ty_operand_range(operand, &begin, &end);
        operand->tensor = index;
        self->bytes[index] = ty_dtype_bytes(operand->dtype, end);
        self->data[index] = allocate(self->bytes[index]);
        fill(self->data[index], operand->dtype, end);
    }
}

static void *copy_of_output(const problem *self) {
    uint32_t output = self->draft.node.input_count;
    return memcpy(allocate(self->bytes[output]), self->data[output], self->bytes[output]);
}

void problem_solve(problem *self) {
    void *data[MAX_OPERANDS];
    memcpy(data, self->data, sizeof data);
    self->expected = copy_of_output(self);
    data[self->draft.node.input_count] = self->expected;
    ty_error error;
    expect_ok(ty_op_reference(&self->draft.node, data, self->scalars, &error), &error);
}

void problem_release(problem *self) {
    for (int index = 0; index < MAX_OPERANDS; index++) {
        free(self->data[index]);
    }
    free(self->expected);
}

void job_prepare(job *self, const rig *on, const problem *what) {
    *self = (job){.rig = on, .problem = what, .output = copy_of_output(what)};
    ty_draft draft;
    ty_draft_copy(&draft, &what->draft.node);
    const uint32_t output = draft.node.input_count;
    ty_error error;
    ty_support support = {.struct_size = sizeof support};
    expect_ok(on->api->supports(on->plugin, 0, &draft.node, &support, &error), &error);
    assert_true(support.supported);

    const ty_packing_extension *packing = on->api->extension(on->plugin, TY_EXTENSION_PACKING, 1);
    ty_partition_tensor tensors[MAX_OPERANDS + 1];
    self->owned[output] = self->output;
    self->owned[output + 1] = allocate(support.scratch_bytes);
    for (uint32_t index = 0; index <= output + 1; index++) {
        if (index < output && support.packing[index].layout != 0) {
            self->owned[index] = allocate(support.packing[index].bytes);
            expect_ok(packing->pack(on->device, &support.packing[index], &draft.operands[index],
                                    what->data[index], self->owned[index], &error),
                      &error);
            draft.operands[index].packing = support.packing[index].layout;
            memset(draft.operands[index].strides, 0, sizeof draft.operands[index].strides);
        }
        self->slots[index].buffer = self->owned[index] ? self->owned[index] : what->data[index];
        tensors[index] = (ty_partition_tensor){.struct_size = sizeof *tensors, .slot = index};
    }
    ty_partition_node node = {sizeof node, support.scratch_bytes ? output + 2 : 0, &draft.node};
    ty_partition partition = {.struct_size = sizeof partition,
                              .node_count = 1,
                              .node_stride = sizeof node,
                              .tensor_count = output + 2,
                              .tensor_stride = sizeof *tensors,
                              .slot_count = output + 2,
                              .scalar_count = TY_COUNT(what->scalars),
                              .nodes = &node,
                              .tensors = tensors,
                              .name = "test"};
    const ty_device_api *api = on->api->device_api;
    expect_ok(api->prepare(on->device, &partition, &self->executable, &error), &error);
    expect_ok(api->stream_create(on->device, &self->stream, &error), &error);
}

ty_status job_run(job *self, ty_error *error) {
    ty_submission submission = {sizeof submission, TY_COUNT(self->problem->scalars), self->slots,
                                self->problem->scalars};
    return self->rig->api->device_api->submit(self->stream, self->executable, &submission,
                                              &self->ticket, error);
}

static double *as_doubles(const void *data, ty_dtype dtype, int64_t count) {
    double *values = allocate(count * sizeof *values);
    ty_operand target = DENSE(TY_F64, count);
    ty_operand source = DENSE(dtype, count);
    ty_operand_copy(&target, values, &source, data);
    return values;
}

double job_error(const job *self) {
    const uint32_t output = self->problem->draft.node.input_count;
    ty_dtype dtype = self->problem->draft.operands[output].dtype;
    dtype = dtype == TY_C64 ? TY_F32 : dtype;
    const int64_t count = (int64_t)self->problem->bytes[output] / ty_dtype_bytes(dtype, 1);
    double *expected = as_doubles(self->problem->expected, dtype, count);
    double *actual = as_doubles(self->output, dtype, count);
    double squares = 1e-30;
    double worst = 0;
    for (int64_t index = 0; index < count; index++) {
        if (isfinite(expected[index]) && isfinite(actual[index])) {
            squares += expected[index] * expected[index];
            worst = fmax(worst, fabs(actual[index] - expected[index]));
        } else if (actual[index] != expected[index] &&
                   !(isnan(actual[index]) && isnan(expected[index]))) {
            worst = INFINITY;
        }
    }
    free(expected);
    free(actual);
    return worst / sqrt(squares / (double)count);
}

void job_release(job *self) {
    self->rig->api->device_api->executable_release(self->rig->device, self->executable);
    self->rig->api->device_api->stream_release(self->rig->device, self->stream);
    for (size_t index = 0; index < TY_COUNT(self->owned); index++) {
        free(self->owned[index]);
    }
}

static rig rigs[16];
static size_t rig_count;

static int open_all(bool wide_activations) {
    rig_count += open_with(&rigs[rig_count], ISA_AUTO, 1, wide_activations);
    for (int isa = ISA_AUTO + 1; isa_choice(isa); isa++) {
        const bool opened = open_with(&rigs[rig_count], isa, 3, wide_activations);
        rig_count += opened;
        print_message("%.*s: %s\n", (int)strcspn(isa_choice(isa), "|"), isa_choice(isa),
                      opened ? "tested" : "skipped, since this processor lacks it");
    }
    return rig_count < 2;
}

int rigs_open(void **state) {
    (void)state;
    return open_all(false);
}

int rigs_open_wide(void **state) {
    (void)state;
    return open_all(true);
}

int rigs_close(void **state) {
    (void)state;
    while (rig_count > 0) {
        rig_close(&rigs[--rig_count]);
    }
    return 0;
}

/* As job_error, but from the answer with block-quantised weights rounded to bf16, as AMX does. */
static double error_with_bf16_weights(job trial) {
    problem rounded = *trial.problem;
    ty_draft_copy(&rounded.draft, &trial.problem->draft.node);
    ty_operand *weights = &rounded.draft.operands[1];
    if (rounded.draft.node.op != TY_OP_MATMUL || !ty_dtype_is_quantised(weights->dtype)) {
        return INFINITY;
    }
    int64_t begin;
    int64_t end;
    ty_operand_range(weights, &begin, &end);
    const ty_operand source = DENSE(weights->dtype, end);
    const ty_operand target = DENSE(TY_BF16, end);
    rounded.data[1] = allocate(ty_dtype_bytes(TY_BF16, end));
    ty_operand_copy(&target, rounded.data[1], &source, trial.problem->data[1]);
    weights->dtype = TY_BF16;
    problem_solve(&rounded);
    trial.problem = &rounded;
    const double error = job_error(&trial);
    free(rounded.data[1]);
    free(rounded.expected);
    return error;
}

void expect_problem(problem *what, double tolerance) {
    problem_solve(what);
    for (size_t index = 0; index < rig_count; index++) {
        uint64_t reference_nodes = rig_counter(&rigs[index], "reference_nodes");
        job trial;
        ty_error error;
        job_prepare(&trial, &rigs[index], what);
        expect_ok(job_run(&trial, &error), &error);
        double difference = job_error(&trial);
        if (rigs[index].amx && difference > tolerance) {
            difference = fmin(difference, error_with_bf16_weights(trial));
        }
        job_release(&trial);
        assert_int_equal(rig_counter(&rigs[index], "reference_nodes"), reference_nodes);
        if (difference > tolerance) {
            const ty_operand *output = ty_node_output(&what->draft.node, 0);
            const char *isa = isa_choice(rigs[index].isa);
            fail_msg("%s to %s %s is off by %g with isa = %.*s", what->draft.node.name,
                     ty_dtype_text(output->dtype), ty_shape_text(output->rank, output->shape).text,
                     difference, (int)strcspn(isa, "|"), isa);
        }
    }
    problem_release(what);
}

void expect_node(const ty_draft *draft, double tolerance) {
    problem what;
    problem_init(&what, draft);
    expect_problem(&what, tolerance);
}

ty_operand laid_out(ty_operand operand, const char *order, int64_t gap) {
    int64_t stride = 1;
    for (size_t place = strlen(order); place-- > 0;) {
        int axis = order[place] - '0';
        operand.strides[axis] = stride;
        stride = stride * operand.shape[axis] + gap;
    }
    operand.offset = gap;
    return operand;
}

ty_operand broadcast(ty_operand operand, const char *axes) {
    for (; *axes; axes++) {
        operand.strides[*axes - '0'] = 0;
    }
    ty_operand_compact(&operand);
    return operand;
}

ty_operand constant(ty_operand operand) {
    operand.flags |= TY_OPERAND_CONSTANT;
    return operand;
}

void add_input(ty_draft *draft, ty_operand operand) {
    ty_draft_add_input(draft, &operand);
}

void add_output(ty_draft *draft, ty_operand operand) {
    ty_draft_add_output(draft, &operand);
}

ty_operand natural_output(const ty_draft *draft) {
    ty_draft copy;
    ty_error error;
    ty_draft_copy(&copy, &draft->node);
    expect_ok(ty_op_infer(&copy, &error), &error);
    return *ty_node_output(&copy.node, 0);
}
