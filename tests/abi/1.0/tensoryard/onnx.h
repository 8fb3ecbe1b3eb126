/* Reading ONNX files. Link with libtensoryard-onnx. All calls are thread-safe. */
#ifndef TENSORYARD_ONNX_H
#define TENSORYARD_ONNX_H

#include <tensoryard/context.h>
#include <tensoryard/model.h>

TY_BEGIN_DECLS

/* Makes a model with one function, whose ports are the graph's inputs and outputs. The file and its
   external data are mapped, and must not change while the model lives.

   TY_NOT_FOUND or TY_IO_ERROR: the file cannot be read. TY_INVALID_FILE: it is damaged.
   TY_UNSUPPORTED: it is valid, and the message lists every op and type that is missing.
   What depends on the inputs' shapes is found later, when a session plans. */
TY_EXPORT ty_status ty_onnx_load(const char *path, ty_model **out_model, ty_error *error);
/* The same, and a node of another domain may call the op DOMAIN.TYPE of one of the context's
   plugins, as after ty_model_use_ops. */
TY_EXPORT ty_status ty_onnx_load_with(const char *path, ty_context *context, ty_model **out_model,
                                      ty_error *error);

/* Reads a serialised TensorProto, a .pb file, into a new host tensor. */
TY_EXPORT ty_status ty_onnx_read_tensor(const char *path, ty_tensor **out_tensor, ty_error *error);

TY_END_DECLS

#endif
