/* An op of the plugin's own: blas.Gram(x[..., M, K]; alpha) = alpha x x', of shape [..., M, M]. */
#ifndef GRAM_H
#define GRAM_H

#include <tensoryard/plugin_kit.h>
#include <tensoryard/vendor_ops.h>

extern const ty_vendor_op gram_op;

/* For any TY_OP_CUSTOM node. */
ty_status gram_supports(const ty_node *node, ty_support *support);
void gram_run(const ty_host_call *call);

#endif
