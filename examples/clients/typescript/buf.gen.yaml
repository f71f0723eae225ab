version: v2
clean: true
inputs:
  - directory: ../../../proto
    paths: [../../../proto/runnel/v1]
plugins:
  - local: protoc-gen-ts_proto
    out: gen
    opt: [outputServices=grpc-js, oneof=unions-value, esModuleInterop=true, importSuffix=.js]
