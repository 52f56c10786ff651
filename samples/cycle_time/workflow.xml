<event>
  <event-ID>PROCESS_STARTED</event-ID>
  <time-created>2024-03-04T08:15:00</time-created>
  <event-source><source-ID>Workflow engine</source-ID></event-source>
  <business-process-event>
    <process-ID>Order handling</process-ID>
    <process-instance-ID>5101</process-instance-ID>
  </business-process-event>
</event>
<event>
  <event-ID>PROCESS_STARTED</event-ID>
  <time-created>2024-03-04T11:40:00</time-created>
  <event-source><source-ID>Workflow engine</source-ID></event-source>
  <business-process-event>
    <process-ID>Order handling</process-ID>
    <process-instance-ID>5102</process-instance-ID>
  </business-process-event>
</event>
<event>
  <event-ID>PROCESS_STARTED</event-ID>
  <time-created>2024-03-05T09:05:00</time-created>
  <event-source><source-ID>Workflow engine</source-ID></event-source>
  <business-process-event>
    <process-ID>Order handling</process-ID>
    <process-instance-ID>5103</process-instance-ID>
  </business-process-event>
</event>
<event>
  <event-ID>PROCESS_COMPLETED</event-ID>
  <time-created>2024-03-06T10:45:00</time-created>
  <event-source><source-ID>Workflow engine</source-ID></event-source>
  <business-process-event>
    <process-ID>Order handling</process-ID>
    <process-instance-ID>5101</process-instance-ID>
  </business-process-event>
</event>
<event>
  <event-ID>PROCESS_STARTED</event-ID>
  <time-created>2024-03-07T13:20:00</time-created>
  <event-source><source-ID>Workflow engine</source-ID></event-source>
  <business-process-event>
    <process-ID>Order handling</process-ID>
    <process-instance-ID>5104</process-instance-ID>
  </business-process-event>
</event>
<event>
  <event-ID>PROCESS_COMPLETED</event-ID>
  <time-created>2024-03-09T17:10:00</time-created>
  <event-source><source-ID>Workflow engine</source-ID></event-source>
  <business-process-event>
    <process-ID>Order handling</process-ID>
    <process-instance-ID>5102</process-instance-ID>
  </business-process-event>
</event>
<event>
  <event-ID>PROCESS_STARTED</event-ID>
  <time-created>2024-04-10T07:30:00</time-created>
  <event-source><source-ID>Workflow engine</source-ID></event-source>
  <business-process-event>
    <process-ID>Order handling</process-ID>
    <process-instance-ID>5105</process-instance-ID>
  </business-process-event>
</event>
