<?xml version="1.0"?>
<trace-query-result>
<node><schema name="time-profile"/>
<row><sample-time id="1" fmt="00:00.001.000">1000000</sample-time><thread id="2" fmt="main  0x47 (shop, pid: 4100)"><tid id="3" fmt="0x47">71</tid><process id="4" fmt="shop (4100)"><pid id="5" fmt="4100">4100</pid></process></thread><process ref="4"/><weight id="6" fmt="1.00 ms">1000000</weight><backtrace id="7"><frame id="8" name="Cart::price(int&amp;)" addr="0x102af5f30"><binary id="9" name="shop" path="/opt/shop"/><source line="7"><path id="10">/src/cart.cpp</path></source></frame><frame id="11" name="main" addr="0x102af6000"><binary ref="9"/></frame></backtrace></row>
<row><sample-time id="12" fmt="00:00.002.000">2000000</sample-time><thread ref="2"/><process ref="4"/><weight id="13" fmt="2.00 ms">2000001</weight><backtrace ref="7"/></row>
<row><sample-time id="14" fmt="00:00.003.000">3000000</sample-time><thread ref="2"/><process ref="4"/><weight ref="6"/><backtrace id="15"><frame id="16" name="0x18d3df0f1" addr="0x18d3df0f1"><binary id="17" name="dyld" path="/usr/lib/dyld"/></frame><frame ref="11"/></backtrace></row>
<row><sample-time id="18" fmt="00:00.004.000">4000000</sample-time><thread ref="2"/><process ref="4"/><weight ref="6"/><sentinel/></row>
</node></trace-query-result>
