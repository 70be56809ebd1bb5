find_package(CLI11 REQUIRED)

set(MPI_CXX_SKIP_MPICXX ON)
if(BITFOLD_MPI)
  find_package(MPI REQUIRED COMPONENTS CXX)
elseif(BITFOLD_TESTS)
  find_package(MPI QUIET COMPONENTS CXX)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(bitfold_cli OBJECT ${sources})
target_compile_definitions(bitfold_cli PRIVATE BITFOLD_VERSION="${PROJECT_VERSION}")
target_link_libraries(bitfold_cli PUBLIC bitfold_report bitfold_quantize CLI11::CLI11)

# bitfold_program(NAME LAUNCH [libraries...]) links the commands with launch/LAUNCH.cpp.
function(bitfold_program name launch)
  add_executable(${name} launch/${launch}.cpp)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(${name} PRIVATE bitfold_cli ${ARGN})
endfunction()

if(BITFOLD_MPI)
  bitfold_program(bitfold mpi MPI::MPI_CXX)
else()
  bitfold_program(bitfold without_mpi)
endif()
if(BITFOLD_TESTS AND MPI_CXX_FOUND)
  bitfold_program(bitfold-mpi mpi MPI::MPI_CXX)
endif()
