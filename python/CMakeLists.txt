# The package finds the programs in its own bin/ and lib/. In the build folder, links give it that
# shape; a wheel has the files themselves.
file(GLOB modules CONFIGURE_DEPENDS backstay/*.py backstay/py.typed)
set(package ${PROJECT_BINARY_DIR}/python/backstay)
file(REMOVE_RECURSE ${package})
file(MAKE_DIRECTORY ${package} ${PROJECT_BINARY_DIR}/lib)
foreach(path IN LISTS modules ITEMS ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()
configure_file(host.py ${PROJECT_BINARY_DIR}/lib/backstay-host.py COPYONLY)

add_custom_target(programs DEPENDS backstay backstay-probe backstay-trainer backstay_c)
