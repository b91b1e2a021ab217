# From the repository's root: docker build --file docs/deploy/Dockerfile --tag pinfold .

FROM python:3.13-slim AS build
# `gateway` gives a smaller image that runs only gateways.
ARG EXTRA=server
WORKDIR /source
COPY . .
RUN python -m venv /opt/pinfold \
    && /opt/pinfold/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRA}]"

FROM python:3.13-slim
COPY --from=build /opt/pinfold /opt/pinfold
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --home-dir /var/lib/pinfold pinfold \
    && install --directory --owner pinfold --group pinfold --mode 0700 \
        /var/lib/pinfold /var/lib/pinfold/cache /var/lib/pinfold/keys
ENV PATH=/opt/pinfold/bin:$PATH \
    PINFOLD_CACHE_DIR=/var/lib/pinfold/cache \
    PINFOLD_KEY_DIR=/var/lib/pinfold/keys
USER 10001:10001
WORKDIR /var/lib/pinfold
ENTRYPOINT ["pinfold"]
