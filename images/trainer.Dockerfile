# The workers' image. images/build.sh prepares the context: the compiled rljob-trainer, and in lib/ the libraries of the
# torch wheel that it was compiled against. The CPU variant gets only the libraries that the trainer loads, and the CUDA
# variant gets them all.
ARG BASE_IMAGE=debian:trixie-slim
ARG VARIANT=cpu

FROM ${BASE_IMAGE} AS environments
# The workers' user owns the Python environment, so an image that is built on this one runs pip without root.
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends python3-venv ca-certificates \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb \
    && echo 'rljob:x:65532:65532::/tmp:/usr/sbin/nologin' >>/etc/passwd \
    && echo 'rljob:x:65532:' >>/etc/group \
    && install -d -o 65532 -g 65532 /opt/venv
USER 65532:65532
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
ARG GYMNASIUM=gymnasium
# Further pip packages, separated by spaces.
ARG PACKAGES=
RUN --mount=type=secret,id=pip-cert,mode=0444 \
    if [ -s /run/secrets/pip-cert ]; then export PIP_CERT=/run/secrets/pip-cert; fi \
    && /usr/bin/python3 -m venv /opt/venv \
    && pip install --quiet ${GYMNASIUM} ${PACKAGES}

FROM environments AS cpu
# The binary's rpath finds /usr/local/lib/torch/lib, whose own rpath finds /usr/local/lib/nvidia.
COPY lib /usr/local/lib/

FROM cpu AS cuda
# The node supplies the driver: through NVIDIA's container runtime, or mounted at /usr/local/nvidia.
# NVIDIA_VISIBLE_DEVICES is left to the device plugin, so that a pod sees only the GPUs that it was given.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64

FROM ${VARIANT}
LABEL org.opencontainers.image.title=rljob-trainer
ENTRYPOINT ["rljob-trainer"]
COPY rljob-trainer /usr/local/bin/
# Fails when the base lacks a library, or has an older one than the machine that compiled the binary.
# The CUDA variant must also load libtorch's CUDA libraries and NCCL, which needs no GPU.
ARG VARIANT
RUN rljob-trainer inspect --libraries >/tmp/machine.json && cat /tmp/machine.json \
    && { [ "$VARIANT" = cpu ] || grep -q '"nccl":{"Ok"' /tmp/machine.json; } && rm /tmp/machine.json
