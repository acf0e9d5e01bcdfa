# One image serves as the API (`serve`, the default) and as a worker (`worker`).
FROM python:3.13-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/tickbook \
    && /opt/tickbook/bin/pip install --no-cache-dir --constraint constraints.txt '.[kubernetes]'

FROM python:3.13-slim
COPY --from=build /opt/tickbook /opt/tickbook
RUN useradd --uid 10001 --create-home tickbook && install -d -o tickbook /data
USER 10001
ENV PATH=/opt/tickbook/bin:$PATH TICKBOOK_HOME=/data/home TICKBOOK_HOST=0.0.0.0
EXPOSE 8470
ENTRYPOINT ["tickbook"]
CMD ["serve"]
