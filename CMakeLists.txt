cmake_minimum_required(VERSION 3.22)
project(bitfold VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

option(BITFOLD_TESTS "Build the tests" ON)
option(BITFOLD_MPI "Let bitfold share its work under mpirun" OFF)
option(BITFOLD_FUZZ "Build the libFuzzer targets, which need Clang" OFF)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

# Results must not depend on where a compiler chooses to fuse a multiply with an add.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off
                    -fno-math-errno -fno-semantic-interposition)
# In a unity build GCC takes each source file for a header, and warns about its private types.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
include(cmake/layer.cmake)

# Each layer may include only those before it.
foreach(layer base numerics kernels graph onnx ops passes runtime text data measure train quantize report)
  add_subdirectory(src/${layer})
endforeach()
add_subdirectory(cli)

if(BITFOLD_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
if(BITFOLD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
