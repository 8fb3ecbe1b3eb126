/* What a server makes of the bytes that it receives. */
#include "link/codec.h"
#include "link/table.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <tensoryard/op_rules.h>

#include <cmocka.h>

/* out[4, 8] = a[4, 6] x b[6, 8] + scalar 0 */
typedef struct sample {
    ty_draft draft;
    ty_partition_node entry;
    ty_partition_tensor tensors[3];
    ty_partition partition;
} sample;

static void make_sample(sample *self) {
    static const int64_t shapes[3][2] = {{4, 6}, {6, 8}, {4, 8}};
    ty_draft *draft = &self->draft;
    ty_draft_init(draft, TY_OP_MATMUL, "product");
    for (uint32_t i = 0; i < 3; i++) {
        ty_operand operand = ty_operand_dense(TY_F32, 2, shapes[i]);
        operand.tensor = i;
        (i < 2 ? ty_draft_add_input : ty_draft_add_output)(draft, &operand);
        self->tensors[i] = (ty_partition_tensor){.struct_size = sizeof(ty_partition_tensor),
                                                 .slot = i,
                                                 .bytes = ty_operand_span(&operand)};
    }
    uint8_t result = ty_draft_result(draft);
    ty_draft_binary(draft, TY_EXPR_ADD, result,
                    ty_draft_cast(draft, ty_draft_scalar(draft, 0), TY_F32));
    self->entry = (ty_partition_node){.struct_size = sizeof self->entry, .node = &draft->node};
    self->partition = (ty_partition){
        .struct_size = sizeof self->partition,
        .node_count = 1,
        .node_stride = sizeof self->entry,
        .tensor_count = 3,
        .tensor_stride = sizeof(ty_partition_tensor),
        .slot_count = 3,
        .scalar_count = 1,
        .nodes = &self->entry,
        .tensors = self->tensors,
        .name = "all",
    };
}

static wire_writer written(const ty_partition *partition) {
    wire_writer writer = {0};
    codec_put_partition(&writer, partition);
    return writer;
}

/* From memory of exactly that size, so that a sanitizer sees any read past it. */
static ty_status read_back(const uint8_t *data, size_t size, ty_error *error) {
    uint8_t *exact = memcpy(malloc(size + (size == 0)), data, size);
    wire_reader reader = {.data = exact, .left = size};
    codec_partition read;
    ty_status status = codec_get_partition(&reader, &read, error);
    for (uint32_t i = 0; status == TY_OK && i < read.partition.node_count; i++) {
        const ty_node *node = read.nodes[i].node;
        for (uint32_t k = 0; k < node->input_count + node->output_count; k++) {
            const ty_operand *operand = ty_node_operand(node, k);
            assert_in_range(operand->tensor, 0, read.partition.tensor_count - 1);
            const ty_partition_tensor *tensor = &read.tensors[operand->tensor];
            assert_true(tensor->slot < read.partition.slot_count && tensor->data == NULL);
            assert_true(operand->packing != 0 || ty_operand_span(operand) <= tensor->bytes);
        }
    }
    codec_partition_release(&read);
    free(exact);
    return status;
}

static void a_partition_arrives_as_it_was_sent(void **state) {
    (void)state;
    sample sent;
    make_sample(&sent);
    wire_writer writer = written(&sent.partition);
    wire_reader reader = {.data = writer.data, .left = writer.size};
    codec_partition read;
    assert_int_equal(codec_get_partition(&reader, &read, NULL), TY_OK);
    assert_true(wire_is_spent(&reader));
    assert_string_equal(read.nodes[0].node->name, "product");
    assert_memory_equal(read.tensors, sent.tensors, sizeof sent.tensors);
    assert_memory_equal(read.drafts[0].operands, sent.draft.operands, 3 * sizeof(ty_operand));
    assert_int_equal(read.drafts[0].node.program_length, 4);
    assert_memory_equal(read.drafts[0].program, sent.draft.program, 4 * sizeof(ty_instruction));
    codec_partition_release(&read);
    free(writer.data);
}

static void a_cut_or_damaged_partition_is_refused_or_in_range(void **state) {
    (void)state;
    sample sent;
    make_sample(&sent);
    wire_writer writer = written(&sent.partition);
    size_t refused = 0;
    for (size_t at = 0; at < writer.size; at++) {
        assert_int_not_equal(read_back(writer.data, at, NULL), TY_OK);
        for (int bit = 0; bit < 8; bit++) {
            writer.data[at] ^= 1 << bit;
            refused += read_back(writer.data, writer.size, NULL) != TY_OK;
            writer.data[at] ^= 1 << bit;
        }
    }
    assert_true(refused > writer.size);
    free(writer.data);
}

static void assert_refused(const sample *sent, const char *reason) {
    wire_writer writer = written(&sent->partition);
    ty_error error = {0};
    assert_int_equal(read_back(writer.data, writer.size, &error), TY_INVALID_ARGUMENT);
    assert_non_null(strstr(error.message, reason));
    free(writer.data);
}

static void a_node_that_reaches_outside_its_partition_is_named(void **state) {
    (void)state;
    sample sent;
    make_sample(&sent);
    sent.draft.operands[1].offset = 1;
    assert_refused(&sent, "node product: an operand reaches past its tensor");
    make_sample(&sent);
    sent.partition.scalar_count = 0;
    assert_refused(&sent, "a scalar that is not there");
    make_sample(&sent);
    sent.draft.operands[2].tensor = 3;
    assert_refused(&sent, "there is no tensor 3");
}

static void queries_differ_only_in_what_an_answer_can_depend_on(void **state) {
    (void)state;
    sample asked;
    make_sample(&asked);
    wire_writer queries[3] = {0};
    codec_put_query(&queries[0], &asked.draft.node);
    asked.draft.node.name = "another";
    asked.draft.operands[0].tensor = 9;
    asked.draft.operands[0].shape[5] = 7;
    codec_put_query(&queries[1], &asked.draft.node);
    asked.draft.operands[1].flags = TY_OPERAND_CONSTANT;
    codec_put_query(&queries[2], &asked.draft.node);
    assert_int_equal(queries[0].size, queries[1].size);
    assert_memory_equal(queries[0].data, queries[1].data, queries[0].size);
    assert_memory_not_equal(queries[0].data, queries[2].data, queries[0].size);
    for (int i = 0; i < 3; i++) {
        free(queries[i].data);
    }
}

static void the_table_agrees_with_an_array(void **state) {
    (void)state;
    enum { KEYS = 500 };
    static char values[KEYS];
    bool present[KEYS] = {0};
    table numbers = {0};
    uint64_t random = 1;
    for (int step = 0; step < 50000; step++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        uint64_t key = (random >> 33) % KEYS;
        void *expected = present[key] ? &values[key] : NULL;
        assert_ptr_equal(table_find(&numbers, key << 2), expected);
        present[key] = random >> 63;
        if (present[key]) {
            assert_true(table_set(&numbers, key << 2, &values[key]));
        } else {
            assert_ptr_equal(table_take(&numbers, key << 2), expected);
        }
    }
    free(numbers.entries);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_partition_arrives_as_it_was_sent),
        cmocka_unit_test(a_cut_or_damaged_partition_is_refused_or_in_range),
        cmocka_unit_test(a_node_that_reaches_outside_its_partition_is_named),
        cmocka_unit_test(queries_differ_only_in_what_an_answer_can_depend_on),
        cmocka_unit_test(the_table_agrees_with_an_array),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
