version: v2
clean: true
plugins:
  - local: [node, node_modules/ts-proto/protoc-gen-ts_proto]
    out: shared/generated
    opt:
      - env=node
      - outputServices=grpc-js
      - outputJsonMethods=false
      - oneof=unions-value
      - useExactTypes=false
      - enumsAsLiterals=true
      - removeEnumPrefix=true
      - exportCommonSymbols=false
      - annotateFilesWithVersion=false
      - importSuffix=.js
