rules:
  deleteBudget:
    limits:
      - {name: spent, match: [{resources: [pods]}], max: 1, per: 1h}
      - {name: latched, match: [{resources: [configmaps]}], max: 1, per: 1h, latch: true}
