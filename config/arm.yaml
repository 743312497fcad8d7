# An arm with a gripper and a wrist camera. A person starts each episode and may take over.
buffer:
  capacity: 200000  # about 19 GB with this camera
step: {rate: 10}
observation:
  joints:
    topic: /joint_states  # matched by name, so any order and several publishers will do
    fields: [position, velocity]
    joints: [shoulder_pan, shoulder_lift, elbow, wrist, gripper]
    dtype: float32
  wrist: {topic: /wrist_camera/image_raw, shape: [480, 640, 3], store: jpeg}  # resize when sampling
action:  # what the arm executed; the parts are joined in this order
  - topic: /arm_controller/joint_trajectory  # the first point's positions
    joints: [shoulder_pan, shoulder_lift, elbow, wrist]
    dtype: float32
  - {topic: /gripper/command, shape: 1, when_silent: hold, dtype: float32}
intervention:
  control: {topic: /teleop/active}  # sets the event `intervention` while a person is in control
  proposal:  # what the policy wanted
    - {topic: /policy/joint_trajectory, joints: [shoulder_pan, shoulder_lift, elbow, wrist]}
    - {topic: /policy/gripper, when_silent: hold}
events:
  success: {topic: /task/success}  # the service succeed_episode sets it too
reward: {expression: success}
episode:
  start: manual  # ros2 service call /replay_buffer/start_episode std_srvs/srv/Trigger
  terminate_on: [success]
  max_steps: 300
rare: {events: [intervention], capacity: 50000}  # takeovers outlive the ring; successes do not
labels:
  task: /task/name
provenance: {robot: arm-01, calibration: "2026-11"}
