find_package(nlohmann_json REQUIRED)

bitfold_layer(report bitfold_quantize)
target_link_libraries(bitfold_report PRIVATE nlohmann_json::nlohmann_json)
