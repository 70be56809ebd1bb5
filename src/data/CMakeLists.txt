find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
# Debian's CMake package for libzip insists on its command-line tools.
find_library(ZIP_LIBRARY zip REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)

bitfold_layer(data bitfold_graph bitfold_text)
target_link_libraries(bitfold_data PRIVATE JPEG::JPEG PNG::PNG ZLIB::ZLIB ${ZIP_LIBRARY}
                      ${CSV_LIBRARY})
