version: v2
modules:
  - path: proto
lint:
  use: [STANDARD]
  # The files sit side by side under the package names that their interfaces fix.
  except: [DIRECTORY_SAME_PACKAGE, PACKAGE_DIRECTORY_MATCH, PACKAGE_VERSION_SUFFIX]
  # Inherited message names.
  ignore_only:
    RPC_REQUEST_RESPONSE_UNIQUE: [proto/node_service.proto]
    RPC_REQUEST_STANDARD_NAME: [proto/node_service.proto]
    RPC_RESPONSE_STANDARD_NAME: [proto/node_service.proto]
breaking:
  use: [FILE]
