# All that builds Backstay for the CPU, with no root. docs/installing.md has the commands.
name: backstay
channels: [conda-forge, nodefaults]
dependencies:
  - c-compiler
  - cxx-compiler
  - cmake>=3.25
  - git
  - ninja
  - pkg-config
  - python=3.12
  - pip
  # Later versions of these have other interfaces than Debian's.
  - fmt<11
  - libgrpc<1.65
  - onednn<3=omp*
  - cli11<2.5
  - isa-l
  - libabseil
  - libcurl
  - libhwy
  - libprotobuf
  - libsentencepiece
  - liburing
  - nlohmann_json
  - openssl
  - pcre2
  - prometheus-cpp
  - pugixml
  - simdjson
  - spdlog>=1.11
  - yaml-cpp
  - zlib
  - zstd
