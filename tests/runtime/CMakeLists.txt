add_subdirectory(agent)
add_subdirectory(coordinator)
add_subdirectory(train)
add_subdirectory(train/data)
