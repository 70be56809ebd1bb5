find_package(nlohmann_json REQUIRED)

bitfold_layer(report bitfold_measure)
target_link_libraries(bitfold_report PRIVATE nlohmann_json::nlohmann_json)
