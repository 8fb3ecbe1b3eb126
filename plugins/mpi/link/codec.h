/* Nodes, weights and partitions on the wire. What is read is checked: a reader that has not failed
   has given counts, ranks and indices that are all in range. */
#ifndef TY_MPI_CODEC_H
#define TY_MPI_CODEC_H

#include "link/protocol.h"
#include "link/wire.h"

/* Leaves out what a query's answer cannot depend on, so that equal queries are equal bytes. */
void codec_put_query(wire_writer *writer, const ty_node *node);
/* The draft's strings are borrowed from the message. */
void codec_get_query(wire_reader *reader, ty_draft *out_draft);
void codec_query_release(ty_draft *draft);

/* A weight to pack, whose source starts at its window's lowest element. */
typedef struct codec_weight {
    ty_packing packing;
    ty_operand source;
} codec_weight;

void codec_put_weight(wire_writer *writer, const codec_weight *weight);
/* Returns the bytes that its source spans. */
uint64_t codec_get_weight(wire_reader *reader, codec_weight *out_weight);

/* Writes all but the fixed slots' addresses, the retired executable and private constants' data. */
void codec_put_partition(wire_writer *writer, const ty_partition *partition);

static inline bool codec_is_private_constant(const ty_partition_tensor *tensor) {
    return (tensor->flags & TY_TENSOR_PRIVATE) != 0 && (tensor->flags & TY_TENSOR_CONSTANT) != 0;
}

/* A partition that was read. It borrows from the message. */
typedef struct codec_partition {
    ty_partition partition; /* without those */
    ty_draft *drafts;
    ty_partition_node *nodes;
    ty_partition_tensor *tensors;
} codec_partition;

/* Also checks each node against its op's definition, and each operand against its tensor. The
   caller releases it even after a failure. */
ty_status codec_get_partition(wire_reader *reader, codec_partition *out_read, ty_error *error);
void codec_partition_release(codec_partition *read);

#endif
