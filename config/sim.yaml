# The buffer node's config for the gridworld sim. With no `observation` key, the topics are
# state, action, reward, collision, terminated and truncated.
buffer:
  capacity: 100000  # transitions in the ring
step:
  rate: null  # lockstep: one step for each state, however fast they come
  outcome: before_state  # the sim publishes reward and flags first, so nothing is waited for
rare:
  before: 20  # steps of lead-up that are kept with each collision, for ever
  after: 10
provenance:
  robot: gridworld
