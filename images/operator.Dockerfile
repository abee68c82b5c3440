# The operator's image. images/build.sh prepares the context, which holds the compiled rljob-operator.
ARG BASE_IMAGE=debian:trixie-slim
FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title=rljob-operator org.opencontainers.image.licenses=Apache-2.0
USER 65532:65532
ENTRYPOINT ["rljob-operator"]
COPY rljob-operator /usr/local/bin/
# Fails when the base's C library is older than that of the machine that compiled the binary.
RUN ["rljob-operator", "--version"]
