# images/build.sh prepares the context: the compiled rljob-trainer, and in lib/ the libraries of the torch wheel
# that it was compiled against. The CPU variant gets only those that it loads; the CUDA variant gets them all.
ARG BASE_IMAGE=debian:trixie-slim
ARG VARIANT=cpu

FROM ${BASE_IMAGE} AS cpu
# The binary's rpath finds /usr/local/lib/torch/lib, whose own rpath finds /usr/local/lib/nvidia.
COPY lib /usr/local/lib/

FROM cpu AS cuda
# The node supplies the driver: through NVIDIA's container runtime, or mounted at /usr/local/nvidia.
# NVIDIA_VISIBLE_DEVICES is left to the device plugin, so that a pod sees only the GPUs that it was given.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
RUN ! ldd /usr/local/lib/torch/lib/libtorch_cuda.so 2>&1 | grep 'not found'

FROM ${VARIANT}
LABEL org.opencontainers.image.title=rljob-trainer
USER 65532:65532
ENTRYPOINT ["rljob-trainer"]
COPY rljob-trainer /usr/local/bin/
# Fails when the base lacks a library, or has an older one than the machine that compiled the binary.
RUN ! ldd /usr/local/bin/rljob-trainer 2>&1 | grep 'not found'
