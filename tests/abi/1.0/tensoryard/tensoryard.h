/* Tensoryard's application API.

   A model holds weights and graphs. A context holds the machine's devices. A session runs one model
   on one context's devices.

   - A call that can fail returns a status and fills `error`, which may be NULL.
   - The caller releases each handle that it is given, once. Each keeps alive what it needs, so any
     order is safe. Releasing NULL does nothing.
   - Arguments are borrowed for the call, unless a declaration says otherwise.
   - A struct that starts with `struct_size` must be zeroed, and that field set, by the caller,
     even one that the library fills in. A field called `reserved` stays zero.
   - Setting a flag or a field that only a later release has gives TY_UNSUPPORTED.
   - No function aborts, exits, prints or installs a signal handler.
   - In a child of fork, the parent's contexts, sessions and device tensors give errors, and
     releasing them does nothing. Its models and host tensors work, if no other thread was using
     them. */
#ifndef TENSORYARD_H
#define TENSORYARD_H

#include <tensoryard/context.h>
#include <tensoryard/graph.h>
#include <tensoryard/model.h>
#include <tensoryard/plan.h>
#include <tensoryard/session.h>
#include <tensoryard/tensor.h>
#include <tensoryard/vendor.h>

#endif
