add_subdirectory(coordinator)
add_subdirectory(train)
