# The embedded Temporal server's settings. `tickbook up` turns them into its command line.

# How long a closed history can be read in the UI. Receipts are the lasting copy.
retention_days: 7

search_attributes:
  TickbookName: Keyword
  TickbookState: Keyword

environment:
  TEMPORAL_VERSION_CHECK_DISABLED: "1"

# One fsync a commit, and no commit lost to a power cut.
sqlite_pragmas:
  journal_mode: WAL
  synchronous: FULL

dynamic_config:
  frontend.enableServerVersionCheck: false
  # A web page must not reach the unauthenticated HTTP API by pointing its own name at loopback.
  frontend.httpAllowedHosts: ["127.0.0.1:*"]

  # A frozen worker's open polls would each take a schedule's task and sit on it. These drop its
  # connection within four seconds, which is before the first such task is offered again.
  frontend.keepAliveTime: 2s
  frontend.keepAliveTimeout: 2s

  # With one worker, a task needs neither a trip through the queue nor a choice of partition.
  system.enableActivityEagerExecution: true
  matching.numTaskqueueReadPartitions: 1
  matching.numTaskqueueWritePartitions: 1
  # The default makes a short timer up to a second late.
  history.timerProcessorMaxTimeShift: 50ms

  # The default holds a rollover back until the run before it is a second old.
  history.workflowIdReuseMinimalInterval: 0s

  # Room for 1,000 schedules on one tick.
  frontend.rps: 20000
  frontend.namespaceRPS: 20000
  history.rps: 20000
  matching.rps: 20000
  matching.persistenceMaxQPS: 20000
  history.transferProcessorMaxPollRPS: 200
  history.timerProcessorMaxPollRPS: 200

  # Memory stays flat however many workflows are open.
  history.hostLevelCacheMaxSize: 2048
  history.eventsCacheMaxSizeBytes: 8388608

  # The development server's default reads the database again on every use of an attribute.
  system.forceSearchAttributesCacheRefreshOnRead: false
