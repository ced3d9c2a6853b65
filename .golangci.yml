version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      # Each layer names the project's packages that it may import. Tests may import any.
      rules:
        base:
          list-mode: lax
          files: ["**/internal/base/**", "**/internal/eventloop/**", "!$test"]
          allow: [keyway/internal/base/]
          deny: [{pkg: keyway/, desc: "imports point down the layers in docs/architecture.md"}]
        redis:
          list-mode: lax
          files: ["**/internal/redis/**", "!$test"]
          allow: [keyway/internal/base/, keyway/internal/redis/]
          deny: [{pkg: keyway/, desc: "imports point down the layers in docs/architecture.md"}]
        policy:
          list-mode: lax
          files: ["**/router/**", "**/hotkey/**", "**/internal/shape/**", "!$test"]
          allow: [keyway/internal/base/, keyway/internal/redis/, keyway/router/internal/]
          deny: [{pkg: keyway/, desc: "imports point down the layers in docs/architecture.md"}]
        load:
          list-mode: lax
          files: ["**/internal/load/**", "**/internal/control/balance/**", "!$test"]
          allow: [keyway/router, keyway/internal/load]
          deny: [{pkg: keyway/, desc: "imports point down the layers in docs/architecture.md"}]
        conf:
          list-mode: lax
          files: ["**/conf/*.go", "!$test"]
          allow: [keyway/internal/base/, keyway/internal/redis/, keyway/router, keyway/hotkey, keyway/internal/shape, keyway/internal/eventloop]
          deny: [{pkg: keyway/, desc: "imports point down the layers in docs/architecture.md"}]
        shard:
          list-mode: lax
          files: ["**/internal/shard/**", "!$test"]
          allow: [keyway/internal/base/, keyway/internal/redis/, keyway/router, keyway/hotkey, keyway/internal/shape, keyway/conf, keyway/internal/shard/]
          deny: [{pkg: keyway/, desc: "imports point down the layers in docs/architecture.md"}]
        store:
          list-mode: lax
          files: ["**/backend/*.go", "**/backend/internal/**", "!**/cmd/**", "!**/commandtest/**", "!$test"]
          allow: [keyway/internal/base/, keyway/internal/redis/, keyway/internal/eventloop, keyway/backend/internal/]
          deny: [{pkg: keyway/, desc: "imports point down the layers in docs/architecture.md"}]
        proxy:
          list-mode: lax
          files: ["**/proxy/*.go", "**/proxy/internal/**", "!**/cmd/**", "!$test"]
          allow: [keyway/internal/base/, keyway/internal/redis/, keyway/router, keyway/hotkey, keyway/internal/shape, keyway/conf, keyway/internal/shard/, keyway/internal/load, keyway/internal/eventloop, keyway/proxy/internal/]
          deny: [{pkg: keyway/, desc: "imports point down the layers in docs/architecture.md"}]
        process:
          list-mode: lax
          files: ["**/internal/process/**", "!$test"]
          allow: [keyway/internal/base/, keyway/internal/redis/, keyway/router, keyway/hotkey, keyway/internal/shape, keyway/conf, keyway/internal/shard/, keyway/internal/eventloop, keyway/proxy, keyway/backend]
          deny: [{pkg: keyway/, desc: "imports point down the layers in docs/architecture.md"}]
        control:
          list-mode: lax
          files: ["**/internal/control/**", "!$test"]
          allow: [keyway/internal/base/, keyway/internal/redis/, keyway/router, keyway/hotkey, keyway/internal/shape, keyway/conf, keyway/internal/shard/, keyway/internal/load, keyway/proxy, keyway/internal/process/, keyway/internal/control]
          deny: [{pkg: keyway/, desc: "imports point down the layers in docs/architecture.md"}]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
    rules:
      # The proxy's tests take their shared vocabulary from proxytest.
      - path: ^proxy/.*_test\.go$
        linters: [revive]
        text: dot-imports
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable:
    - gofmt
