bitfold_layer(kernels bitfold_base)

bitfold_kernel_set(kernels scalar portable.h)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  bitfold_kernel_set(kernels avx2 avx2.h ${BITFOLD_AVX2})
  bitfold_kernel_set(kernels avxvnni avx2.h ${BITFOLD_AVX2} -mavxvnni)
  bitfold_kernel_set(kernels avx512vnni avx512.h ${BITFOLD_AVX512})
endif()
