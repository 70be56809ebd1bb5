bitfold_layer(train bitfold_measure bitfold_onnx)

bitfold_kernel_set(train train_scalar portable.h)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  bitfold_kernel_set(train train_avx2 avx2.h ${BITFOLD_AVX2})
  bitfold_kernel_set(train train_avx512 avx512.h ${BITFOLD_AVX512})
  bitfold_kernel_set(train train_avx512bf16 avx512.h ${BITFOLD_AVX512} -mavx512bf16)
endif()
