/* Nodes in the layouts that models give them, from short descriptions:

     matmul m= n= k= [batch=] [constant] [transposed] [margin=]
     conv batch= in= out= size= kernel= [stride=] [groups=] [constant] [planar]
     attention batch= heads= queries= keys= width= [groups=] [causal] [mask] [full] [cached]
     norm m= n=          softmax m= n=          sum m= n= [transposed]
     copy m= n= [transposed]                    add m= n=     argmax m= n=
     pool batch= in= size= kernel= stride=      fft batch= m= n=     update m= n=

   Any of them takes `f16` or `bf16`, and products take the epilogues `bias`, `gelu`, `residual` and
   `relu`, and `wide`: f32 activations with half weights, or keys and values. A matmul also takes a
   block type such as `q4_k`, with f32 activations. The count of `cached` keys and an update's
   position are the run-time scalar. */
#ifndef VULKAN_NODES_H
#define VULKAN_NODES_H

#include <tensoryard/op_rules.h>

ty_status describe_node(const char *text, ty_draft *draft, ty_error *error);

#endif
