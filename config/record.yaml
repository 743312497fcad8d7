# The defaults, written out. docs/config.md has every key.
buffer:
  # capacity: 1000000  # 27.8 hours at 10 Hz; the default, unless the disk is too small for it
step:
  trigger: state  # one step for each message of this observation ...
  rate: 10  # ... thinned to this many a second; null for lockstep
observation:
  state: {topic: state}  # Float32MultiArray or any numeric message
action: {topic: action}
reward: {topic: reward}  # summed over a step; a step without one is dropped and counted
events:
  collision: {topic: collision}  # set by any non-zero value
episode:
  terminated: {topic: terminated}  # used if they exist
  truncated: {topic: truncated}
rare:
  before: 20  # steps around an event that outlive the ring
  after: 10
