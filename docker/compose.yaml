# A container for each role, which mounts only its own folder, with its key, and its own output.
# scripts/compose-demo prepares and runs this; docs/deployment.md shows how to by hand.
services:
  aggregator:
    extends: {file: roles.yaml, service: role}
    profiles: [direct]
    command: aggregator job.toml --out /out ${FEDSTACK_OPTIONS:-}
    volumes:
      - ${FEDSTACK_HOSTS:-..}/server:/role:ro
      - ${FEDSTACK_OUT:-../out}/aggregator:/out/aggregator
    networks: {default: {aliases: [aggregator]}}

  bank_a:
    extends: {file: roles.yaml, service: role}
    profiles: [direct]
    command: party job.toml --role bank_a --out /out ${FEDSTACK_OPTIONS:-}
    volumes:
      - ${FEDSTACK_HOSTS:-..}/parties/bank_a:/role:ro
      - ${FEDSTACK_OUT:-../out}/bank_a:/out/bank_a
    networks: {default: {aliases: [bank-a]}}

  bank_b:
    extends: {file: roles.yaml, service: role}
    profiles: [direct]
    command: party job.toml --role bank_b --out /out ${FEDSTACK_OPTIONS:-}
    volumes:
      - ${FEDSTACK_HOSTS:-..}/parties/bank_b:/role:ro
      - ${FEDSTACK_OUT:-../out}/bank_b:/out/bank_b
    networks: {default: {aliases: [bank-b]}}

  # The SuperLink listens on this container's loopback. Banks reach only its Fleet API.
  flower-aggregator:
    extends: {file: roles.yaml, service: role}
    profiles: [flower]
    command: flower server job.toml --fleet 0.0.0.0:9092 --out /out ${FEDSTACK_OPTIONS:-}
    volumes:
      - ${FEDSTACK_HOSTS:-..}/server:/role:ro
      - ${FEDSTACK_OUT:-../out}/aggregator:/out/aggregator
    networks: {default: {aliases: [aggregator]}}

  flower-bank_a:
    extends: {file: roles.yaml, service: role}
    profiles: [flower]
    command: flower node job.toml --role bank_a --fleet aggregator:9092 --out /out ${FEDSTACK_OPTIONS:-}
    volumes:
      - ${FEDSTACK_HOSTS:-..}/parties/bank_a:/role:ro
      - ${FEDSTACK_OUT:-../out}/bank_a:/out/bank_a
    networks: {default: {aliases: [bank-a]}}

  flower-bank_b:
    extends: {file: roles.yaml, service: role}
    profiles: [flower]
    command: flower node job.toml --role bank_b --fleet aggregator:9092 --out /out ${FEDSTACK_OPTIONS:-}
    volumes:
      - ${FEDSTACK_HOSTS:-..}/parties/bank_b:/role:ro
      - ${FEDSTACK_OUT:-../out}/bank_b:/out/bank_b
    networks: {default: {aliases: [bank-b]}}

networks:
  default:
    internal: true  # No route to the outside.
