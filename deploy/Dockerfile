# docker build --file deploy/Dockerfile --tag backstay .
#
# The CUDA back end is built if BUILDER has CUDA 13, cuDNN 9 and NCCL 2, and then RUNNER needs
# their libraries. Both must be of one release of Debian or Ubuntu.
ARG BUILDER=debian:12
ARG RUNNER=debian:12-slim

FROM ${BUILDER} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends make
WORKDIR /source
COPY . .
RUN make deb

FROM ${RUNNER}
RUN --mount=type=bind,from=build,source=/source/build/packages,target=/packages \
    apt-get update && \
    apt-get install --yes --no-install-recommends ca-certificates /packages/*.deb && \
    rm -rf /var/lib/apt/lists/* && \
    install --directory --owner 1000 --group 1000 /job
ENV HOME=/job
WORKDIR /job
USER 1000:1000
ENTRYPOINT ["backstay"]
