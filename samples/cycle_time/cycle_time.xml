<?xml version="1.0" encoding="UTF-8"?>
<ETLet>
  <name>CycleTime</name>
  <impl-class>monitors:CycleTime</impl-class>
  <ETLet-triggers>
    <event-trigger event-id="PROCESS_STARTED"/>
    <event-trigger event-id="PROCESS_COMPLETED"/>
    <event-trigger event-id="PROCESS_CANCELED"/>
  </ETLet-triggers>
  <published-metrics>
    <metric-name>CycleTime</metric-name>
    <metric-name>Abandoned</metric-name>
  </published-metrics>
  <correlation-session-config>
    <correlation-expression>//process-instance-ID</correlation-expression>
    <isolation-level>serialized</isolation-level>
    <!-- In minutes: 30 days. -->
    <session-timeout>43200</session-timeout>
    <persistent-store>
      <!-- To keep open orders through a restart, put this in its place:
      <persistent-store-database>
        <jdbc-connection-string>jdbc:sqlite:state.db</jdbc-connection-string>
      </persistent-store-database>
      -->
      <persistent-store-memory/>
    </persistent-store>
  </correlation-session-config>
</ETLet>
